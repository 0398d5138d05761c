"""Label maps, exclusion lists and the shipped dataset recipes."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.data.dataset import Skipped
from edgeplant.data.exclusions import read_exclusions, write_exclusions
from edgeplant.data.label_map import load_label_map
from edgeplant.data.load import load_dataset
from edgeplant.data.masks import instances
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.recipe import resolve_recipe
from tests.support.dataset_files import load, write, write_dataset

LABELS = {"a.jpg": "rust", "b.jpg": "phoma", "c.jpg": "miner"}


@pytest.mark.parametrize("name", ["folders", "roboflow-csv", "voc", "masks"])
def test_merging_and_dropping(name, tmp_path, caplog):
    write_dataset(name, tmp_path, LABELS)
    dataset = load(tmp_path, label_map={"Rust": "fungus", "phoma": "fungus", "minner": "pest"})
    assert (dataset.classes, dataset.dropped) == (("background",) * (name == "masks") + ("fungus",), {"miner": 1})
    assert [sample.labels for sample in dataset.samples] == [("fungus",)] * 2
    assert {shape.label for sample in dataset.samples for shape in instances(sample)} <= {"fungus"}
    assert [entry.name[-5:] for entry in dataset.skipped] == ["c.jpg"]
    assert "no class 'minner'. Did you mean 'miner'?" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.yaml", "01: no\nx:"),
        ("m.yml", "format_version: 1\nclasses: {01: no}"),
        ("m.JSON", '{"01": "no", "x": null}'),
    ],
)
def test_map_files(name, text, tmp_path):
    label_map = load_label_map(str(write(tmp_path / name, text)))
    assert [label_map.target(name) for name in ("01", "1", "x")] == ["no", None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: [b, c]", "one new name"), ("a: b\nA: c", "twice"), ("format_version: 2", "Upgrade"), ("x: y", "keeps none")],
)
def test_bad_maps(text, message, tmp_path):
    write_dataset("folders", tmp_path / "set", LABELS)
    with pytest.raises(EdgeplantError, match=message):
        load(tmp_path / "set", label_map=str(write(tmp_path / "map.yaml", text)))


def test_shipped_maps_use_the_real_names(real_data):
    plantdoc, fieldplant = (
        yaml.safe_load((real_data / name).read_text())["names"]
        for name in ("plantdoc/data.yaml", "fieldplant-classes.yaml")
    )
    field, village = map(load_label_map, ("fieldplant-to-plantdoc", "plantvillage-to-plantdoc"))
    assert set(field.targets) == set(fieldplant)
    assert {*field.targets.values(), *village.targets.values()} <= {*plantdoc, None}
    dataset = load(real_data / "plantvillage", label_map="plantvillage-to-plantdoc")
    assert (len(dataset.samples), len(dataset.classes)) == (1120, 16)


@given(
    st.lists(
        st.builds(Skipped, st.text("aé #'", min_size=1).map("{}.JPG".format), st.sampled_from(["", "as b.jpg # 2"]))
    )
)
def test_exclusions_read_back(tmp_path_factory, entries):
    write_exclusions(path := tmp_path_factory.getbasetemp() / "exclude.txt", entries)
    assert read_exclusions(path) == entries


def test_an_edited_exclusion_list(tmp_path, caplog):
    write_dataset("folders", tmp_path / "set", LABELS)
    listed = write(tmp_path / "exclude.txt", "\ufeff# miner/c.jpg\r\n\r\nRust\\A.jpg # blurred\r\nb.jpg\r\ngone.jpg")
    assert [sample.name for sample in load(tmp_path / "set", exclude=listed).samples] == ["miner/c.jpg"]
    assert "gone.jpg" in caplog.text
    for text, message in (("\nrust", "line 2"), ("# format_version: 2", "Upgrade")):
        with pytest.raises(EdgeplantError, match=message):
            load(tmp_path / "set", exclude=write(listed, text))


def test_paths_start_at_the_recipe_and_survive_saving(tmp_path):
    text = "data: {root: set, label_map: m.yaml, sources: [2024, {path: b}], mask_values: {Leaf: '#00b000', no: 1}}"
    data = resolve_recipe(write(tmp_path / "recipe.yaml", text)).data
    assert (data.label_map, data.mask_values) == (str(tmp_path / "m.yaml"), {"Leaf": (0, 176, 0), "no": 1})
    assert DataSettings.model_validate(data.model_dump(mode="json")) == data


@pytest.mark.parametrize("name", ["plantdoc", "fieldplant", "bracol", "spvd-det", "spvd-seg", "sunflower-lesions"])
def test_shipped_recipes(name, tmp_path, monkeypatch):
    variable = "EDGEPLANT_" + name.removesuffix("-lesions").upper().replace("-", "_")
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(EdgeplantError, match=variable):
        resolve_recipe(name)
    monkeypatch.setenv(variable, str(tmp_path))
    assert resolve_recipe(name).data.root == tmp_path


def test_plantdoc_to_fieldplant_is_all_test(tmp_path):
    write_dataset("roboflow-csv", tmp_path / "train", {"a.jpg": "Tomato healthy", "b.jpg": "Cassava Mosaic"})
    dataset = load_dataset(resolve_recipe("plantdoc-to-fieldplant", {"data.root": tmp_path}).data)
    assert [(sample.split, sample.labels) for sample in dataset.samples] == [("test", ("Tomato leaf",))]


def test_pythons_word_for_null_is_not_taken_silently(tmp_path, caplog):
    write_dataset("folders", tmp_path / "set", LABELS)
    typed = write(tmp_path / "map.yaml", "rust: rust\nminer: None")
    assert "None" in load(tmp_path / "set", label_map=str(typed)).classes
    assert "write null" in caplog.text
