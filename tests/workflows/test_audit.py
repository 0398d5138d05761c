import base64
import hashlib
import html
import json
import os
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

from edgeplant import EdgeplantError
from edgeplant.cli.audit import audit as command
from edgeplant.data.load import load_dataset
from edgeplant.store.data_settings import DataSettings
from edgeplant.workflows._audit import audit
from tests.support import servers
from tests.support.pictures import save, texture

RED, GREEN = (-60, -60, 60), (-60, 60, -60)


@pytest.fixture
def colour_features():
    """Mean colours stand in for the pretrained network."""

    def extract(pictures):
        return np.array([np.tile(picture.mean(axis=(0, 1)), 100) for picture in pictures])

    with mock.patch("edgeplant.pipeline.audit._load_extractor", return_value=extract):
        yield


@pytest.fixture
def photos(tmp_path):
    root, seeds = tmp_path / "leaves", iter(range(1000))
    for split, count in (("train", 20), ("val", 4), ("test", 4)):
        for label, tint in (("rust", RED), ("<b>healthy", GREEN)):
            for number in range(count):
                save(root / split / label / f"{number}.jpg", texture(next(seeds), tint))
        save(root / split / "rust/wrong.jpg", texture(next(seeds), GREEN))
    save(root / "test/rust/leak.jpg", np.rot90(texture(0, RED)))  # of train/rust/0.jpg
    shutil.copy(root / "train/rust/1.jpg", root / "train/<b>healthy/clash.jpg")
    shutil.copy(root / "train/rust/2.jpg", root / "train/rust/2 copy.jpg")
    os.truncate(save(root / "train/rust/cut.png", texture(999)), 500)
    return root


def test_audit_finds_each_fault_and_its_list_mends_the_dataset(photos, colour_features, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = sorted(photos.rglob("*"))
    found = json.loads(CliRunner().invoke(command, ["leaves", "--json", "--debug"], catch_exceptions=False).stdout)
    assert sorted(photos.rglob("*")) == before
    assert {
        (*(photo["image"] for photo in each["photos"]), each["across_splits"], each["labels_differ"])
        for each in found["duplicates"]
    } == {
        ("test/rust/leak.jpg", "train/rust/0.jpg", True, False),
        ("train/<b>healthy/clash.jpg", "train/rust/1.jpg", False, True),
        ("train/rust/2 copy.jpg", "train/rust/2.jpg", False, False),
    }
    assert {each["image"]: each["suggested"] for each in found["suspect_labels"]} == {
        "train/<b>healthy/clash.jpg": ["rust"],
        **{f"{split}/rust/wrong.jpg": ["<b>healthy"] for split in ("train", "val", "test")},
    }
    page = (tmp_path / "audit-leaves/audit.html").read_text()
    assert "&lt;b&gt;healthy" in page and "<b>healthy" not in page and "train/rust/cut.png" in page
    assert [each["image"] for each in found["suggestions"]] == ["train/rust/wrong.jpg"]
    assert page.count('<img class="large"') == 4 + 1  # all that it drops but the damaged one, and the suggestion

    listed = tmp_path / "audit-leaves/exclude.txt"
    gone = {entry.name for entry in load_dataset(DataSettings(root=photos, exclude=listed)).skipped}
    names = ("0.jpg", "1.jpg", "2 copy.jpg", "cut.png")
    assert gone == {"train/<b>healthy/clash.jpg", *(f"train/rust/{name}" for name in names)}

    again = CliRunner().invoke(command, ["leaves", "--no-label-check", "--set", f"data.exclude={listed}"])
    assert "not checked" in again.stdout
    assert (tmp_path / "audit-leaves-2/exclude.txt").read_text() == listed.read_text()


def test_audit_uses_the_split_that_training_will(photos, tmp_path):
    found = audit(photos / "train", tmp_path / "out", label_check=False).dataset
    trained = load_dataset(DataSettings(root=photos / "train"))
    assert found.own_split and found.fingerprint() == trained.fingerprint()


def test_groups_across_splits_are_reported(photos, tmp_path):
    found = audit(photos, tmp_path / "out", {"data.group_by": "wrong|^19"}, label_check=False)
    assert [[each.split for each in group.samples] for group in found.groups_across_splits] == [
        ["test", "train", "val"]
    ]


def test_boxes_are_judged_on_their_crops(tmp_path, colour_features):
    root = tmp_path / "boxes"
    for number in range(24):
        split = "train" if number < 20 else "val"
        save(root / split / f"images/{number}.jpg", np.hstack([texture(number, RED), texture(number + 50, GREEN)]))
        left, right = {0: (1, 0), 1: (0, 0)}.get(number, (0, 1))
        (root / split / "labels").mkdir(exist_ok=True)
        width = 0.75 if number == 2 else 0.5
        (root / split / f"labels/{number}.txt").write_text(f"{left} 0.25 0.5 {width} 1\n{right} 0.75 0.5 0.5 1\n")
    (root / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [rust, healthy]\n")
    found = audit(root, tmp_path / "out")
    doubted = sorted((each.item.sample.path.stem, each.item.shape.xyxy[0]) for each in found.labels.suspects)
    assert doubted == [("0", 0), ("0", 96), ("1", 96)]
    assert sorted(entry.name for entry in found.suggestions) == ["train/images/0.jpg", "train/images/1.jpg"]
    assert not found.exclusions
    assert [box.problem for box in found.bad_boxes] == ["reaches 24 px outside the photo"]


def test_a_model_that_cannot_learn_the_classes_excludes_nothing(tmp_path, colour_features):
    for number in range(60):
        save(tmp_path / f"data/{number % 2}/{number}.jpg", texture(number))
    found = audit(tmp_path / "data", tmp_path / "out")
    assert found.labels.suspects and not found.labels.reliable and not found.exclusions


def test_weights_that_cannot_be_had_name_the_way_round(photos, tmp_path):
    with mock.patch("timm.create_model", side_effect=OSError), pytest.raises(EdgeplantError, match="--no-label-check"):
        audit(photos, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["leaves"]


def test_the_output_may_not_lie_in_the_dataset(photos):
    with pytest.raises(EdgeplantError, match="overlaps"):
        audit(photos, photos / "audit", label_check=False)


def test_every_photo_to_drop_is_shown_however_many_there_are(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeplant.report.audit_page.MOST_EMBEDDED", 2)
    for number in range(6):
        save(tmp_path / f"soy/data/rust/{number}.jpg", texture(0, side=32))
    assert len(audit(tmp_path / "soy/data", tmp_path / "out", label_check=False).exclusions) == 5
    page = (tmp_path / "out/audit.html").read_text()
    sources = re.findall('class="large" src="([^"]+)', page)
    assert [source[:5] for source in sources] == ["data:"] * 2 + ["photo"] * 3
    assert all((tmp_path / "out" / source).is_file() for source in sources[2:])
    assert "<title>Audit of soy</title>" in page


def names(entries):
    return {entry.name for entry in entries}


def test_a_later_audit_remembers_a_deleted_line_and_an_added_one(photos, tmp_path):
    first = names(audit(photos, tmp_path / "first", label_check=False).exclusions)
    listed = tmp_path / "first/exclude.txt"
    listed.write_text(re.sub("(?m)^train/rust/0.jpg.*", "train/rust/9.jpg  # blurred", listed.read_text()))
    (photos / "train/rust/2.jpg").unlink()  # so its copy is one no longer
    expected = first - {"train/rust/0.jpg", "train/rust/2 copy.jpg"} | {"train/rust/9.jpg"}
    for folder in ("second", "third"):
        found = audit(photos, tmp_path / folder, label_check=False)
        assert (names(found.exclusions), names(found.kept)) == (expected, {"train/rust/0.jpg"})


# Uses the page as a reader would, and then writes what its link would save into the document.
CLICKS = """<script>
const choose = (name, value) => document.querySelector(`[aria-label="${name}"] input[value=${value}]`).click();
document.documentElement.style.width = "390px";
choose("train/rust/0.jpg", "keep");
document.querySelector("#suggested button[data-all=drop]").click();
const boxes = [...document.querySelectorAll("body > *, .choice")].map(each => each.getBoundingClientRect());
const report = {
  widest: Math.max(...boxes.map(box => box.right)),
  picture: document.querySelector(".large").clientWidth,
  name: document.getElementById("save").download,
};
document.body.dataset.report = JSON.stringify(report);
document.body.dataset.saved = exclusionList();
</script>"""


def test_the_page_saves_the_choices_and_the_next_audit_keeps_to_them(photos, colour_features, tmp_path):
    first = audit(photos, tmp_path / "out")
    digest = base64.b64encode(hashlib.sha256(CLICKS[8:-9].encode()).digest()).decode()
    page = (tmp_path / "out/audit.html").read_text().replace("script-src", f"script-src 'sha256-{digest}'")
    (tmp_path / "used.html").write_text(page.replace("</body>", CLICKS))
    document = servers.screenshot((tmp_path / "used.html").as_uri(), tmp_path / "page.png", "390,900")
    report, saved = (html.unescape(re.search(f'data-{key}="([^"]*)"', document)[1]) for key in ("report", "saved"))
    report = json.loads(report)
    assert report["widest"] <= 390 and report["picture"] > 300 and report["name"] == "exclude.txt"
    (tmp_path / "saved.txt").write_text(saved)
    second = audit(photos, tmp_path / "again", {"data.exclude": tmp_path / "saved.txt"})
    assert names(second.exclusions) == names(first.exclusions) - {"train/rust/0.jpg"} | {"train/rust/wrong.jpg"}
    assert names(second.kept) == {"train/rust/0.jpg"}


def test_plantdoc(real_data, tmp_path):
    found = audit(real_data / "plantdoc", tmp_path / "out", label_check=False)
    assert sum(each.across_splits for each in found.duplicates) >= 17
    assert max(len(each.samples) for each in found.duplicates) <= 5
    assert [set(pair) for pair in found.similar_names] == [{"Soyabean leaf", "Soybean leaf"}]
    assert not any(entry.name.startswith("test/") for entry in found.exclusions)
