// Decodes a YOLO's `scores`, `sides`, and any `coefficients` and `prototypes`. runtime/decode/yolo.py describes them.

import { withoutOverlaps } from "./boxes.js";
import { Mask, paintAbove } from "./masks.js";
import { largestFirst, range } from "./numbers.js";

/** @import { PhotoWindow } from "./layout.js" */
/** @import { Tensor } from "./npz.js" */
/** @import { DecodeWindow } from "./tiles.js" */
/** @typedef {{classId: number, place: number, confidence: number}} Candidate */

const MAX_CANDIDATES = 5000; // for one window, before overlapping boxes are dropped
const MAX_BOXES = 300; // for one window, after that

/**
 * The confident boxes of one window, in the photo's pixels, without those that overlap a better one.
 * @type {DecodeWindow}
 */
export function decodeYolo(post, [scores, sides, coefficients, prototypes], classCount, inputWh, window) {
  if (scores.dims[1] !== classCount) {
    throw new Error(`it lists ${classCount} classes and the model has ${scores.dims[1]}`);
  }
  const least = Math.fround(post.confidence ?? 0);
  const confident = post.best_class_only ? bestClasses(scores, least) : allClasses(scores, least);
  const candidates = largestFirst(confident, (each) => each.confidence).slice(0, MAX_CANDIDATES);
  const boxes = candidates.map((each) => ({
    ...each,
    xyxy: boxAt(each.place, sides, cellAt(each.place, inputWh, post.strides)),
  }));
  return withoutOverlaps(boxes, post.nms_iou, { acrossClasses: false, most: MAX_BOXES }).map((box) => {
    const xyxy = window.clip(window.toPhoto(box.xyxy));
    const mask = prototypes ? maskOf(xyxy, valuesAt(box.place, coefficients), prototypes, inputWh, window) : null;
    return { xyxy, confidence: box.confidence, classId: box.classId, mask };
  });
}

/**
 * Every class at every place where it is confident enough.
 * @param {Tensor} scores
 * @param {number} least
 */
function allClasses({ data, dims }, least) {
  const places = dims[2];
  /** @type {Candidate[]} */
  const candidates = [];
  for (let at = 0; at < data.length; at++) {
    if (data[at] >= least) {
      candidates.push({ classId: Math.floor(at / places), place: at % places, confidence: data[at] });
    }
  }
  return candidates;
}

/**
 * Each place's best class, where that is confident enough, in the order of the places.
 * @param {Tensor} scores
 * @param {number} least
 */
function bestClasses(scores, least) {
  /** @type {Map<number, Candidate>} */
  const best = new Map();
  for (const candidate of allClasses(scores, least)) {
    if (candidate.confidence > (best.get(candidate.place)?.confidence ?? -1)) {
      best.set(candidate.place, candidate);
    }
  }
  return [...best.values()].sort((first, second) => first.place - second.place);
}

/**
 * A place's cell: its centre and its side, in the input's pixels. The grids come finest first, and row by row.
 * @param {number} place
 * @param {number[]} inputWh
 * @param {number[]} strides
 */
function cellAt(place, [width, height], strides) {
  let rest = place;
  for (const side of strides) {
    const columns = Math.floor(width / side);
    const cells = columns * Math.floor(height / side);
    if (rest < cells) {
      return { x: ((rest % columns) + 0.5) * side, y: (Math.floor(rest / columns) + 0.5) * side, side };
    }
    rest -= cells;
  }
  throw new Error(`grids with strides of ${strides.join(", ")} have fewer places than the model`);
}

/**
 * The column of an output, (1, n, places), at one place.
 * @param {number} place
 * @param {Tensor} output
 */
function valuesAt(place, { data, dims }) {
  const values = [];
  for (let at = place; at < data.length; at += dims[2]) {
    values.push(data[at]);
  }
  return values;
}

/**
 * @param {number} place
 * @param {Tensor} sides
 * @param {{x: number, y: number, side: number}} cell
 */
function boxAt(place, sides, { x, y, side }) {
  const values = valuesAt(place, sides);
  const bins = values.length / 4;
  const reach = bins === 1 ? values : [0, 1, 2, 3].map((way) => meanBin(values.slice(way * bins, (way + 1) * bins)));
  return [x - reach[0] * side, y - reach[1] * side, x + reach[2] * side, y + reach[3] * side];
}

/**
 * The mean of the bins' numbers, weighed by the softmax of their logits.
 * @param {number[]} logits
 */
function meanBin(logits) {
  const peak = Math.max(...logits);
  let weighed = 0;
  let total = 0;
  for (let bin = 0; bin < logits.length; bin++) {
    const weight = Math.exp(logits[bin] - peak);
    weighed += bin * weight;
    total += weight;
  }
  return weighed / total;
}

/**
 * One object's mask, for which the prototypes are weighed and enlarged under its box alone.
 * @param {number[]} xyxy
 * @param {number[]} weights
 * @param {Tensor} prototypes
 * @param {number[]} inputWh
 * @param {PhotoWindow} window
 */
function maskOf(xyxy, weights, prototypes, inputWh, window) {
  const [left, top, right, bottom] = xyxy.map(Math.ceil);
  return new Mask([left, top, right, bottom], (data) => {
    const [, , rows, columns] = prototypes.dims;
    const shrink = columns / inputWh[0];
    // The centres of the first and last pixel, where a prototype's own centres are whole numbers.
    const ends = window.toInput([left + 0.5, top + 0.5, right - 0.5, bottom - 0.5]);
    const [x0, y0, x1, y1] = ends.map((value) => value * shrink - 0.5);
    const x = Math.max(0, Math.floor(x0));
    const y = Math.max(0, Math.floor(y0));
    const under = [x, y, Math.min(Math.floor(x1) + 2, columns), Math.min(Math.floor(y1) + 2, rows)];
    const xs = range(right - left).map((step) => x0 - x + step * window.scale[0] * shrink);
    const ys = range(bottom - top).map((step) => y0 - y + step * window.scale[1] * shrink);
    paintAbove(data, weighedPrototypes(prototypes, weights, under), xs, ys, 0);
  });
}

/**
 * @param {Tensor} prototypes
 * @param {number[]} weights
 * @param {number[]} xyxy the part of them that is wanted
 */
function weighedPrototypes({ data, dims }, weights, [left, top, right, bottom]) {
  const [, , rows, columns] = dims;
  const width = right - left;
  const height = bottom - top;
  const logits = new Float32Array(width * height);
  weights.forEach((weight, index) => {
    for (let y = 0; y < height; y++) {
      const start = (index * rows + top + y) * columns + left;
      for (let x = 0; x < width; x++) {
        logits[y * width + x] += weight * data[start + x];
      }
    }
  });
  return { data: logits, width, height };
}
