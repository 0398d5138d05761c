import subprocess
import sys

import pytest

from edgeplant import EdgeplantError
from edgeplant.data.writers.prelabels import FORMATS, check_format
from edgeplant.runtime.errors import optional_packages
from edgeplant.runtime.products import Product


@pytest.mark.parametrize("name", FORMATS)
def test_a_segmenter_can_save_every_format_and_a_classifier_none(name):
    check_format(name, frozenset({Product.CLASS_MAP}), "model")
    with pytest.raises(EdgeplantError, match="model finds none"):
        check_format(name, frozenset({Product.ONE_LABEL}), "model")


def test_a_detector_is_told_which_formats_it_can_save():
    boxes = frozenset({Product.BOXES})
    check_format("yolo", boxes, "model")
    with pytest.raises(EdgeplantError, match=r"masks needs a segmenter, and model has none\. Use yolo or labelme\."):
        check_format("masks", boxes, "model")
    with pytest.raises(EdgeplantError, match="Choose from: yolo, labelme, masks"):
        check_format("coco", boxes, "model")


def test_it_loads_without_the_extras():
    missing = dict.fromkeys(optional_packages())
    code = f"import sys; sys.modules.update({missing}); import edgeplant.data.writers.prelabels"
    subprocess.run([sys.executable, "-c", code], check=True)
