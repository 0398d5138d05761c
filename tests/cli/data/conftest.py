import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from edgeplant.cli.data import data


@pytest.fixture
def run():
    """Run `edgeplant data ...` and check its exit code."""

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(data, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def coco(tmp_path):
    """Write a test-only COCO dataset of 100x80 noise, from {photo: [(class, COCO's own fields), ...]}."""

    def write(photos):
        root = tmp_path / "source"
        classes = list(dict.fromkeys(label for shapes in photos.values() for label, _ in shapes))
        images, annotations = [], []
        for number, (name, shapes) in enumerate(photos.items(), 1):
            if not (path := root / "test" / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.random.default_rng(number).integers(0, 256, (80, 100, 3), np.uint8)).save(path)
            images.append({"id": number, "file_name": name, "width": 100, "height": 80})
            for label, fields in shapes:
                ids = {"id": len(annotations) + 1, "image_id": number, "category_id": classes.index(label) + 1}
                annotations.append(ids | fields)
        categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (root / "test" / "_annotations.coco.json").write_text(json.dumps(document))
        return root

    return write


@pytest.fixture(scope="session")
def coffee_lesions(real_data, tmp_path_factory):
    """Eight real leaves with their masks from each of train and val."""
    source, root = real_data / "coffee-lesions", tmp_path_factory.mktemp("coffee")
    shutil.copyfile(source / "annotations-info.txt", root / "annotations-info.txt")
    for split in ("train", "val"):
        for photo in sorted(source.glob(f"images/{split}/*"))[:8]:
            for name in (f"images/{split}/{photo.name}", f"masks/{split}/{photo.stem}_mask.png"):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, root / name)
    return root
