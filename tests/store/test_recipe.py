import pytest

from edgeplant import EdgeplantError
from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import read_recipe, resolve_recipe
from edgeplant.store.run import read_run
from edgeplant.store.shipped import shipped

CLEAN = "data: photos\nmodel: {name: resnet34, imgsz: 64x48}\ntrain: {lr: 0.001, batch_size: 8, optimizer: sgd}\n"
TYPED = "\ufeffData:\r\n  Root: photos\r\n\r\nMODEL: {name: resnet34, imgsz: [64, 48]}\r\nexport:\r\n"
TYPED += "train: {lr: 1e-3, batch-size: '8', optimizer: SGD}\r\n"


def written(folder, text):
    (folder / "recipe.yaml").write_bytes(text.encode())
    return folder / "recipe.yaml"


def test_a_recipe_as_typed_equals_a_clean_one_and_survives_saving(tmp_path):
    recipe = resolve_recipe(written(tmp_path, CLEAN))
    assert (recipe.data.root, recipe.model.imgsz, recipe.train.lr) == (tmp_path / "photos", (64, 48), 0.001)
    assert resolve_recipe(written(tmp_path, TYPED)).flat() == recipe.flat()
    recipe.save(tmp_path / "saved.yaml")
    assert read_recipe(tmp_path / "saved.yaml").flat() == recipe.flat()


def test_overrides_win_and_their_paths_start_at_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    overrides = {"data.root": "mine", "model": "resnet50", "search.limits.min_recall.Leaf-spot v1.2": 0.9}
    recipe = resolve_recipe(written(tmp_path, CLEAN), overrides)
    assert (recipe.data.root, recipe.model.name, recipe.model.imgsz) == (tmp_path / "here/mine", "resnet50", (64, 48))
    assert recipe.search.limits.min_recall == {"Leaf-spot v1.2": 0.9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian: {}", "Did you mean 'train'"),
        ("train: {epoch: 3}", "train: unknown key 'epoch'. Did you mean 'epochs'"),
        ("adapt: {max_error: 0.1}", "adapt: unknown key 'max_error'. It belongs under confidence"),
        ("stages: 2", "It belongs under model or classifier"),
        ("confidence: {max_error: 5}", "as 0.05 or as 5%"),
        ("confidence:\n  max_error: 0,05", "such as 0.05 or 5%"),
        ("train: {gpu: cuda}", "train.gpu: .*integer"),
        ("train: {epochs: many}", "train.epochs: .*integer"),
        ("train: {epochs: 1, Epochs: 2}", "twice"),
        ("data: {split: {train: 0.7}}", "add up to 1"),
        ("format_version: 2\nnew_key: 1", "Upgrade"),
        ("- a list", "not a recipe"),
    ],
)
def test_a_bad_recipe_names_its_file_and_fault(text, message, tmp_path):
    with pytest.raises(EdgeplantError, match=rf"recipe\.yaml.*{message}"):
        resolve_recipe(written(tmp_path, text))


@pytest.mark.parametrize("name", shipped("recipes"))
def test_a_shipped_recipe_takes_its_root_from_a_flag_or_a_variable(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_recipe(name, {"data.root": tmp_path}).data.root == tmp_path
    monkeypatch.setattr("os.environ", {})
    with pytest.raises(EdgeplantError, match="--data FOLDER or set EDGEPLANT_") as error:
        resolve_recipe(name)
    monkeypatch.setenv(str(error.value).split()[-1].rstrip("."), "photos")
    assert resolve_recipe(name).data.root == tmp_path / "photos"


def test_a_share_may_be_a_percentage_and_a_folder_a_year(tmp_path):
    (tmp_path / "2025").mkdir()
    text = "data: 2023\nadapt: {target: 2024, threshold: 85 %}\nexternal: {val: 2025}\nconfidence: {max_error: 5%}\n"
    recipe = resolve_recipe(written(tmp_path, text + "search: {limits: {min_recall: {rust: 95%}}}"))
    assert (recipe.adapt.threshold, recipe.confidence.max_error) == (0.85, 0.05)
    assert recipe.search.limits.min_recall == {"rust": 0.95}
    assert (recipe.data.root, recipe.adapt.target) == (tmp_path / "2023", tmp_path / "2024")
    assert recipe.external.val == str(tmp_path / "2025")


def test_a_wrong_path_is_told_what_was_meant(tmp_path):
    for name in ("leaves/rust/a.jpg", "leaves.zip", "study/run/run.json", "study/best/manifest.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    data = {
        "leafs": "mean 'leaves'",
        "leaves.zip": "Unpack",
        "leaves/rust": "one class",
        "leaves/rust/a.jpg": "one photo",
    }
    for name, message in data.items():
        with pytest.raises(EdgeplantError, match=message):
            load_dataset(resolve_recipe(tmp_path / name).data)
    for name, message in {"study/best": "is a bundle.*study.run", "study": "winner", "gone": "does not exist"}.items():
        with pytest.raises(EdgeplantError, match=message):
            read_run(tmp_path / name)
