import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.app_words import read_words
from edgeplant.web.app_builder.words import Phrase, Words

CLASSES = ("healthy", "leaf_rust", "back")
PORTUGUESE = Words(
    app={"language": Phrase("pt-BR"), "take_photo": Phrase("Tirar foto")},
    classes={"leaf_rust": Phrase("Ferrugem", "Pulverize, e então\nespere.")},
)
CLEAN = """key,text,advice
app.language,pt-BR,
leaf_rust,Ferrugem,"Pulverize, e então
espere."
app.take_photo,Tirar foto,
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "words.csv").write_bytes(text.encode(encoding))
    return read_words(tmp_path / "words.csv", CLASSES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_as_people_type_it_reads_like_a_clean_one(tmp_path, encoding):
    typed = (
        "Palavras do café\r\n\r\nClass; English; Name; Advice\r\nLanguage;;pt_BR\r\n;;;\r\nhealthy;Healthy;;\r\n"
        'Leaf Rust;Rust;Ferrugem;"Pulverize, e então\r\nespere."\r\nTake photo;;Tirar  foto\r\n'
    )
    assert read(tmp_path, CLEAN, encoding) == read(tmp_path, typed, encoding) == PORTUGUESE


def test_a_workbook_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in csv.reader(CLEAN.splitlines(keepends=True)):
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["ask the cooperative"])
    workbook.save(tmp_path / "words.xlsx")
    assert read_words(tmp_path / "words.xlsx", CLASSES) == PORTUGUESE


def test_a_class_wins_a_key_that_the_app_has_too_and_healthy_is_translated_once(tmp_path):
    words = read(tmp_path, "key,text\nBack,Mgongo\napp.back,Rudi\napp.healthy,Mzima\n")
    assert (words.class_phrase("back").text, words.phrase("back").text) == ("Mgongo", "Rudi")
    assert (words.class_phrase("healthy").text, words.class_phrase("leaf_rust").text) == ("Mzima", "Leaf rust")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key,text\nleaf_rast,Kutu\n", "line 2.*Did you mean 'leaf_rust'"),
        ("key,text\napp.take_foto,Piga\n", "Did you mean 'app.take_photo'"),
        ("key,text\n,Kutu\n", "have no key"),
        ("key,text,advise\nleaf_rust,Kutu,Spray\n", "'advise'.*Did you mean 'advice'"),
        ("key,text,name\nleaf_rust,Kutu,Rust\n", "columns text and name"),
        ("key,text\nleaf_rust,Kutu\nLeaf rust,Ukungu\n", "line 3.*line 2"),
        ("key,text\napp.language,Swahili\n", "a code such as sw"),
        ("key,text,advice\napp.save,Hifadhi,Spray\n", "takes no advice"),
        ("key,text\nleaf_rust,???? ???\n", "lost its letters"),
        (f"key,text\nleaf_rust,{'a' * 301}\n", "over 300 characters"),
        ("key,english,text\nleaf_rust,Rust,\n", "gives no words"),
        ("leaf_rust: Kutu\n", "--template"),
        ('key,text\nleaf_rust,"Kutu\nback,Mgongo\n', "line 2.*quotes"),
        ("", "--template"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(EdgeplantError, match=message):
        read(tmp_path, text)


@given(
    advice=st.text(st.sampled_from('aé\u0635\u0915 ,;\t"<\n'), max_size=30).map(lambda text: f"a{text}z"),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_advice_that_a_spreadsheet_saves_is_read_back(tmp_path_factory, advice, delimiter):
    path = tmp_path_factory.getbasetemp() / "words.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("key", "text", "advice"), ("leaf_rust", "Kutu", advice)])
    assert read_words(path, CLASSES).classes == {"leaf_rust": Phrase("Kutu", advice)}
