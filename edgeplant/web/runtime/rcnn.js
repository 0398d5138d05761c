// Decodes outputs with a row for each box: `scores`, `boxes`, `class_ids` and any `masks`. See runtime/decode/rcnn.py.

import { Mask, paintAbove } from "./masks.js";
import { range } from "./numbers.js";
import { centres } from "./planes.js";

/** @import { PhotoWindow } from "./layout.js" */
/** @import { Tensor } from "./npz.js" */
/** @import { DecodeWindow } from "./tiles.js" */

/**
 * The confident boxes of one window, in the photo's pixels.
 * @type {DecodeWindow}
 */
export function decodeRcnn(post, [scores, boxes, classIds, masks], classCount, inputWh, window) {
  const least = Math.fround(post.confidence ?? 0);
  const confident = range(scores.data.length).filter((row) => scores.data[row] >= least);
  return confident.map((row) => {
    const classId = classIds.data[row];
    if (classId >= classCount) {
      throw new Error(`it lists ${classCount} classes and the model has more`);
    }
    const xyxy = window.toPhoto(Array.from(boxes.data.subarray(4 * row, 4 * row + 4)));
    const mask = masks ? pastedMask(xyxy, masks, row, window) : null;
    return { xyxy: window.clip(xyxy), confidence: scores.data[row], classId, mask };
  });
}

/**
 * Paste a mask as torchvision does: with a border of zeros, so that it fades out at the box's edge.
 * @param {number[]} xyxy
 * @param {Tensor} masks
 * @param {number} row
 * @param {PhotoWindow} window
 */
function pastedMask([x0, y0, x1, y1], masks, row, window) {
  const side = masks.dims[1];
  const across = (x1 - x0) / side;
  const down = (y1 - y0) / side;
  const [outerLeft, outerTop, lastX, lastY] = [x0 - across, y0 - down, x1 + across, y1 + down].map(Math.trunc);
  const [left, top, right, bottom] = window.clip([outerLeft, outerTop, lastX + 1, lastY + 1]);
  return new Mask([left, top, right, bottom], (data) => {
    const padded = { data: new Float32Array((side + 2) ** 2), width: side + 2, height: side + 2 };
    for (let y = 0; y < side; y++) {
      const start = (row * side + y) * side;
      padded.data.set(masks.data.subarray(start, start + side), (y + 1) * padded.width + 1);
    }
    const xs = centres(padded.width, lastX + 1 - outerLeft, left - outerLeft, right - outerLeft);
    const ys = centres(padded.height, lastY + 1 - outerTop, top - outerTop, bottom - outerTop);
    paintAbove(data, padded, xs, ys, 0.5);
  });
}
