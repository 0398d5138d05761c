"""Small datasets, written the way each labelling tool writes them."""

import io
import json
import zlib

import numpy as np
import openpyxl
from PIL import Image

from edgeplant.data.load import load_dataset
from edgeplant.store.data_settings import DataSettings

SIZE_WH = (40, 20)
BOX = (10, 5, 30, 15)


def load(root, **settings):
    return load_dataset(DataSettings(root=root, **settings), make_split=False)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def photo(path, size_wh=SIZE_WH, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise = np.random.default_rng(zlib.crc32(path.name.encode())).integers(0, 256, (*size_wh[::-1], 3), np.uint8)
    Image.fromarray(noise).save(path, exif=exif)
    return path


def photos(root, *names):
    for name in names:
        photo(root / name)


def mask(path, value=255, box=BOX, size_wh=SIZE_WH):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB" if isinstance(value, tuple) else "L", size_wh)
    image.paste(value, box)
    image.save(path)
    return path


def voc_xml(name, label, box=BOX, size_wh=SIZE_WH):
    corners = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    size = f"<size><width>{size_wh[0]}</width><height>{size_wh[1]}</height></size>"
    drawn = f"<object><name>{label}</name><bndbox>{corners}</bndbox></object>"
    return f"<annotation><filename>{name}</filename>{size}{drawn}</annotation>"


def coco_json(labels, size_wh=SIZE_WH, **fields):
    classes = sorted(set(labels.values()))
    return {
        "images": [{"id": i, "file_name": n, "width": size_wh[0], "height": size_wh[1]} for i, n in enumerate(labels)],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(classes)],
        "annotations": [
            {"id": index, "image_id": index, "category_id": classes.index(label) + 1, "bbox": [10, 5, 20, 10], **fields}
            for index, label in enumerate(labels.values())
        ],
    }


def labelme_json(name, *shapes):
    shapes = [
        {"label": label, "shape_type": kind, "points": points, **dict(more)} for label, kind, points, *more in shapes
    ]
    return {"shapes": shapes, "imagePath": name, "imageWidth": SIZE_WH[0], "imageHeight": SIZE_WH[1]}


def via_json(labels, geometry=None):
    geometry = geometry or {"name": "rect", "x": 10, "y": 5, "width": 20, "height": 10}
    return {
        name: {"filename": name, "regions": [{"shape_attributes": geometry, "region_attributes": {"label": label}}]}
        for name, label in labels.items()
    }


def cvat_xml(drawn):
    """Photos by name, each with the elements drawn on it."""
    size = f'width="{SIZE_WH[0]}" height="{SIZE_WH[1]}"'
    images = "".join(f'<image id="0" name="{name}" {size}>{shapes}</image>\n' for name, shapes in drawn.items())
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n{images}</annotations>'


def studio_result(kind, label, **value):
    sizes = {"original_width": SIZE_WH[0], "original_height": SIZE_WH[1]}
    return {"from_name": "label", "to_name": "image", "type": kind, **sizes, "value": {kind: [label], **value}}


def studio_task(image, *annotations):
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": results} for results in annotations]}


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(contents := io.BytesIO())
    return contents.getvalue()


def write_dataset(format_name, folder, labels):
    """Photos by name, each with one class; where the format has regions, the class lies in BOX."""
    classes = sorted(set(labels.values()))
    for name, label in labels.items():
        path = photo(folder / label / name if format_name == "folders" else folder / name)
        if format_name == "yolo":
            write(path.with_suffix(".txt"), f"{classes.index(label)} 0.5 0.5 0.5 0.5\n")
        elif format_name == "voc":
            write(path.with_suffix(".xml"), voc_xml(name, label))
        elif format_name == "labelme":
            write(path.with_suffix(".json"), labelme_json(name, (label, "rectangle", [BOX[2:], BOX[:2]])))
        elif format_name == "masks":
            mask(folder / f"{path.stem}_mask.png", classes.index(label) + 1)
    flags = [f"{name}, " + ", ".join(str(int(each == label)) for each in classes) for name, label in labels.items()]
    cvat_box = '<box label="{}" xtl="10.00" ytl="5.00" xbr="30.00" ybr="15.00"/>'
    studio_box = {"x": 25, "y": 25, "width": 50, "height": 50}
    tasks = [
        studio_task(f"/data/local-files/?d={name}", [studio_result("rectanglelabels", label, **studio_box)])
        for name, label in labels.items()
    ]
    box_rows = "".join(f"{name},{label},10,5,30,15\n" for name, label in labels.items())
    records = "".join(json.dumps({"file_name": name, "label": label}) + "\n" for name, label in labels.items())
    if format_name == "excel":
        write(folder / "labels.xlsx", workbook(Sheet1=[("filename", "label"), *labels.items()]))
    listing = {
        "cvat": ("annotations.xml", cvat_xml({name: cvat_box.format(label) for name, label in labels.items()})),
        "label-studio": ("project-1.json", tasks),
        "box-table": ("boxes.csv", "image,class,xmin,ymin,xmax,ymax\n" + box_rows),
        "huggingface": ("metadata.jsonl", records),
        "yolo": ("classes.txt", "\n".join(classes)),
        "masks": ("classes.txt", "\n".join(classes)),
        "coco": ("coco.json", coco_json(labels)),
        "via": ("via.json", via_json(labels)),
        "csv": ("labels.csv", "filename,label\n" + "".join(f"{name},{label}\n" for name, label in labels.items())),
        "roboflow-csv": ("_classes.csv", "\n".join(["filename, " + ", ".join(classes), *flags])),
    }.get(format_name)
    if listing:
        write(folder / listing[0], listing[1])
