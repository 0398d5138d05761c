import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import create_transform
from torchvision.datasets import ImageFolder

from edgeplant.runtime.bundle import Bundle

KEYS = ("mean", "std", "crop_pct", "interpolation")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def timm_transform():
    return create_transform(64, **{key: timm.get_pretrained_cfg("test_resnet").to_dict()[key] for key in KEYS})


@pytest.fixture(scope="session")
def timm_model(leaves, timm_transform):
    """A classifier of the drawn leaves that timm and torchvision alone have made."""
    torch.manual_seed(0)
    folder = ImageFolder(leaves / "train", timm_transform)
    photos = torch.stack([photo for photo, _ in folder])
    model = timm.create_model("test_resnet", num_classes=len(folder.classes))
    optimizer = torch.optim.AdamW(model.parameters(), 0.004)
    for _ in range(60):
        batch = torch.randperm(len(photos))[:24]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(photos[batch]), torch.tensor(folder.targets)[batch]).backward()
        optimizer.step()
    return model.eval()


@pytest.fixture(scope="session")
def photos(leaves, tmp_path_factory):
    """Test photos of several shapes, none of them square."""
    folder = tmp_path_factory.mktemp("oblong")
    for path, size_wh in zip(
        sorted(leaves.glob("test/*/*.jpg"))[::9], [(201, 90), (75, 130), (1700, 1500)], strict=False
    ):
        Image.open(path).resize(size_wh).save(folder / f"{size_wh[0]}.jpg")
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def logits_of(photos):
    """A bundle's folder -> its logits for `photos`, read from their files as `predict` does."""

    def logits(folder):
        stage = Bundle(folder).stages[0]
        inputs = [stage.preprocess(stage.preprocess.decode(path, Image.open(path).size))[0] for path in photos]
        return np.array([outputs[0][0].copy() for outputs in stage.runner(inputs)])

    return logits


@pytest.fixture(scope="session")
def timm_logits(timm_model, timm_transform, photos):
    with torch.no_grad():
        return timm_model(torch.stack([timm_transform(Image.open(path)) for path in photos])).numpy()


@pytest.fixture
def export(cli, leaves, tmp_path):
    def run(file, *flags, code=0):
        arguments = ("--data", leaves, "--precision", "fp32", "--out", tmp_path / "bundle")
        return cli("export", file, *arguments, *flags, code=code)

    return run
