"""The labelling page, in a real browser. What it saves must read back as the labels that were given."""

import shutil

import numpy as np
import pytest

from edgeplant.data.load import load_dataset
from edgeplant.report.labelling import write_labelling_page
from edgeplant.runtime.results import Result
from edgeplant.store.data_settings import DataSettings
from tests.support.chromium import chromium

CLASSES = ("healthy", "Pepper, bell", "rust", '=</script><b>"é"')
PROBABILITIES = np.array([0.1, 0.3, 0.4, 0.2])


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page


def write_batch(leaves, folder, multi_label):
    """Six photos, each of which is guessed to show rust."""
    (folder / "images").mkdir(parents=True)
    photos = []
    for number, path in enumerate(sorted(leaves.glob("val/*/*.jpg"))[:6]):
        shutil.copy(path, folder / f"images/{number}.jpg")
        answer = Result(classes=CLASSES, probabilities=PROBABILITIES, labels=("rust",), multi_label=multi_label)
        photos.append((f"images/{number}.jpg", answer))
    write_labelling_page(folder, folder, photos)
    return folder / "label.html"


def labels_in(table):
    return {
        sample.path.stem: set(sample.labels)
        for sample in load_dataset(DataSettings(root=table), make_split=False).samples
    }


def test_labels_by_keyboard_outlast_a_reload_and_read_back(page, leaves, tmp_path):
    file = write_batch(leaves, tmp_path / "batch", multi_label=False)
    page.open(file, (1280, 800))
    page.press("Enter", "2", "0", "3", "ArrowLeft", "ArrowRight")
    page.open(file, (1280, 800))
    assert page.dialogs == ["beforeunload"]  # since nothing was saved yet
    assert page.value_of("position.textContent") == "5 of 6"
    page.press(*"Mosaic 2", "Enter")
    assert page.box("#photo")["height"] > 700
    with page.downloading(tmp_path / "downloads"):
        page.value_of("document.getElementById('save').click()")
    expected = {"0": {"rust"}, "1": {"Pepper, bell"}, "3": {CLASSES[3]}, "4": {"Mosaic 2"}}
    assert labels_in(tmp_path / "downloads" / "labels.csv") == expected

    (tmp_path / "downloads" / "labels.csv").rename(tmp_path / "batch" / "labels.csv")
    assert labels_in((tmp_path / "batch").rename(tmp_path / "moved")) == expected


def test_several_labels_by_touch_on_a_phone(page, leaves, tmp_path):
    page.open(write_batch(leaves, tmp_path / "batch", multi_label=True), (390, 740), touch=True)
    assert page.value_of("document.documentElement.scrollWidth") == 390
    assert page.box("#photo")["width"] == 390 and page.box("#confirm")["bottom"] <= 740
    for selector in (
        "#classes > :nth-child(2)",
        "#confirm",
        "#classes > :nth-child(1)",
        "#confirm",
        "#omit",
        "#confirm",
    ):
        page.tap(selector)
    assert page.value_of("document.getElementById('save').textContent") == "Save 3"
    with page.downloading(tmp_path / "downloads"):
        page.tap("#save")
    assert labels_in(tmp_path / "downloads" / "labels.csv") == {
        "0": {"rust", "Pepper, bell"},
        "1": set(),
        "3": {"rust"},
    }
