"""Draws a result on its photo."""

from __future__ import annotations

import colorsys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import Segments

_NARROWEST = 640  # pixels, of a saved picture's longer side
_WIDEST = 1600
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MOST_NAMED = 30  # with more boxes, their names would hide the photo
_TINT = 0.35  # the opacity of the colour over a lesion
_LEAF_OUTLINE = (120, 255, 120)  # BGR, like the next
_BAND = (32, 36, 28)


def caption(result: Result, confidences: bool = True) -> str:
    """The result in one line of words."""
    if result.unusable:
        return f"{result.label}: {result.flaw}"
    if result.votes is not None:
        text = _vote_caption(result, result.votes)
    elif result.segments is not None:
        text = ", ".join(result.labels) if result.labels else "no lesion"
    elif result.boxes is not None:
        counts = Counter(result.classes[index] for index in result.boxes.class_id)
        text = ", ".join(f"{label} x{count}" for label, count in counts.items()) if counts else "nothing found"
    else:
        text = _label_caption(result, confidences)
    if result.segments is not None:
        text += f"; {_severity(result.segments)}"
    elif (severity := result.severity) is not None:
        text += f"; severity {severity:.1%}"
    if result.flaw is not None:
        text += f"; check the photo: {result.flaw}"
    return text


def _vote_caption(result: Result, votes: dict[str, int]) -> str:
    if votes:
        reason = "votes: " + ", ".join(f"{label} {count:,}" for label, count in votes.items())
    elif result.boxes:
        reason = "every lesion was judged healthy"
    else:
        reason = "no lesion, specks aside"
    return f"{result.label} ({reason})"


def _label_caption(result: Result, confidences: bool) -> str:
    names = list(result.labels)
    if confidences:
        names = [f"{name} {result.probabilities[result.classes.index(name)]:.0%}" for name in names]
    said = ", ".join(names) if names else "no class found"
    return f"{result.label} (perhaps {said})" if result.unsure else said


def _severity(segments: Segments) -> str:
    if segments.severity is None:
        return "no leaf found"
    return f"severity {segments.severity:.1%} of the {segments.rule.over}, grade {segments.grade}"


def overlay(bgr: np.ndarray, result: Result, text: str = "") -> np.ndarray:
    """The picture that `draw` makes, at a size that is easy to look at."""
    return draw(bgr, result, longest=min(max(*bgr.shape[:2], _NARROWEST), _WIDEST), text=text)


def write_overlay(bgr: np.ndarray, result: Result, path: Path, text: str = "") -> None:
    """Save the `overlay` as a JPEG."""
    path.write_bytes(cv2.imencode(".jpg", overlay(bgr, result, text))[1].tobytes())


def scaled_to(bgr: np.ndarray, longest: int) -> tuple[np.ndarray, float]:
    """A copy of the photo whose longer side is `longest`, and the factor by which it was scaled."""
    scale = longest / max(bgr.shape[:2])
    size_wh = [max(1, round(side * scale)) for side in bgr.shape[1::-1]]
    return cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC), scale


def draw_on(bgr: np.ndarray, result: Result, longest: int, confidences: bool = True) -> np.ndarray:
    """A BGR picture of the photo with its boxes and outlines, its longer side scaled to `longest`."""
    picture, scale = scaled_to(bgr, longest)
    if result.segments is not None:
        _draw_segments(picture, result.segments, lesions=Product.BOXES not in result.produces)
    _draw_boxes(picture, result, scale, confidences)
    return picture


def draw(bgr: np.ndarray, result: Result, longest: int, confidences: bool = True, text: str = "") -> np.ndarray:
    """The picture of `draw_on`, under a band with `text` or else the caption."""
    picture = draw_on(bgr, result, longest, confidences)
    if not text:
        text = caption(result, confidences)
    width = picture.shape[1]
    band = max(28, width // 20)
    picture = cv2.copyMakeBorder(picture, band, 0, 0, 0, cv2.BORDER_CONSTANT, value=_BAND)
    (text_width, _), _ = cv2.getTextSize(text, _FONT, fontScale=1, thickness=1)
    font_scale = min(band / 44, 0.94 * width / text_width)  # to fit the band's height and its width
    cv2.putText(picture, text, (width // 50, band * 3 // 4), _FONT, font_scale, (255, 255, 255), 1, cv2.LINE_AA)
    return picture


def _draw_segments(picture: np.ndarray, segments: Segments, lesions: bool) -> None:
    """Outline the leaf, and with `lesions`, tint each of those by its class."""
    pixels = segments.class_map.resized((picture.shape[1], picture.shape[0])).pixels()
    rule = segments.rule

    def outline(class_ids: tuple[int, ...], color: tuple[int, ...]) -> np.ndarray:
        inside = np.isin(pixels, class_ids)
        contours, _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, contours, -1, color, 1, cv2.LINE_AA)
        return inside

    if rule.leaf:
        outline(rule.leaf + rule.lesions, _LEAF_OUTLINE)
    if lesions:
        for index in rule.lesions:
            inside = outline((index,), _color(index))
            picture[inside] = (1 - _TINT) * picture[inside] + _TINT * np.array(_color(index))


def _draw_boxes(picture: np.ndarray, result: Result, scale: float, confidences: bool) -> None:
    boxes = result.boxes
    if not boxes:
        return
    colors = [_color(index) for index in boxes.class_id.tolist()]
    if boxes.masks:
        tinted = picture.copy()
        for mask, color in zip(boxes.masks, colors, strict=True):
            cv2.fillPoly(tinted, [(polygon * scale).astype(np.int32) for polygon in mask.polygons()], color)
        cv2.addWeighted(tinted, _TINT, picture, 1 - _TINT, 0, dst=picture)
    # The caption names a lone class, and a name is often larger than its lesion.
    with_names = len(set(colors)) > 1 or result.votes == {}
    corners = (boxes.xyxy * scale).round().astype(int).tolist()
    for xyxy, color in zip(reversed(corners), reversed(colors), strict=True):  # the most confident on top
        cv2.rectangle(picture, xyxy[:2], xyxy[2:], color, thickness=1 if boxes.masks else 2)
    tags = Tags(picture)
    leaves = {leaf.box: leaf for leaf in result.leaves}
    for index in dict.fromkeys([*leaves, *range(min(len(boxes), _MOST_NAMED))]):
        words = []
        if with_names:
            words.append(result.classes[boxes.class_id[index]])
        if confidences:
            words.append(f"{boxes.confidence[index]:.0%}")
        if index in leaves:
            words.append(f"severity {leaves[index].severity:.1%}")
        if words:
            tags.write(" ".join(words), corners[index], colors[index])


class Tags:
    """Writes captions on coloured tags beside boxes. None covers an earlier one: without room, it is left out."""

    def __init__(self, picture: np.ndarray) -> None:
        self._picture = picture
        self._font_scale = max(0.4, picture.shape[1] / 2200)
        self.taken: list[tuple[int, int, int, int]] = []  # the tags so far, as xyxy

    def write(self, text: str, xyxy: Sequence[int], color: tuple[int, ...]) -> None:
        """Put a tag above the box, or else as high up inside it as there is room, or else below it."""
        (text_width, text_height), _ = cv2.getTextSize(text, _FONT, self._font_scale, thickness=1)
        width, height = text_width + 3, text_height + 6
        picture_height, picture_width = self._picture.shape[:2]
        left = max(0, min(xyxy[0], picture_width - width))
        for wanted_top in range(xyxy[1] - height, xyxy[3] + height, height):
            top = max(0, min(wanted_top, picture_height - height))
            right, bottom = left + width, top + height
            if any(left < x1 and x0 < right and top < y1 and y0 < bottom for x0, y0, x1, y1 in self.taken):
                continue
            self.taken.append((left, top, right, bottom))
            self._picture[top:bottom, left:right] = color
            cv2.putText(self._picture, text, (left + 1, bottom - 4), _FONT, self._font_scale, (0, 0, 0), 1, cv2.LINE_AA)
            return


def _color(class_id: int) -> tuple[int, ...]:
    """A class's light BGR colour, far from those of its neighbours, and never a leaf's green."""
    hue = (0.5 + 0.68 * (class_id * 0.381966 % 1)) % 1
    return tuple(round(255 * channel) for channel in reversed(colorsys.hsv_to_rgb(hue, 0.6, 1.0)))
