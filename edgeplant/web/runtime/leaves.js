// The severity of each leaf, from a model that outlines both leaves and lesions. See runtime/leaves.py.

import { sharedBox } from "./boxes.js";
import { unionOf } from "./masks.js";
import { argmax, roundEven, sum } from "./numbers.js";
import { gradeOf } from "./segments.js";

/** @import { Box } from "./boxes.js" */
/** @import { Severity } from "./manifest.js" */
/** @import { Mask } from "./masks.js" */

/**
 * @typedef {object} Leaf One leaf of a photo, with the lesions that lie on it.
 * @property {number} box its index among the result's boxes, as those of its `lesions` are
 * @property {number[]} lesions
 * @property {number} area in pixels, its lesions included
 * @property {number} lesionArea
 * @property {number} severity
 * @property {number} grade
 */

const REACH = 0.25; // of a lesion's longer side: how far around it a leaf is looked for
const LEAST_REACH = 3; // pixels

/**
 * Give each lesion to the leaf that has most pixels on and around it. One that is near no leaf counts for none.
 * @param {Box[]} boxes
 * @param {Severity} rule
 * @returns {Leaf[]}
 */
export function leavesOf(boxes, rule) {
  const outlined = (/** @type {number[]} */ classIds) =>
    boxes.flatMap(({ classId, mask }, box) => (mask?.area && classIds.includes(classId) ? [{ box, mask }] : []));
  const leaves = outlined(rule.leaf).map((leaf) => ({ ...leaf, filled: leaf.mask.filled() }));
  const lesions = outlined(rule.lesions).map((lesion) => {
    const near = leaves.map((leaf) => pixelsNear(lesion.mask, leaf.mask, leaf.filled));
    return { ...lesion, leaf: sum(near) ? leaves[argmax(near)] : null };
  });
  return leaves.map((leaf) => {
    const own = lesions.filter((lesion) => lesion.leaf === leaf);
    let area = leaf.mask.area;
    let lesionArea = 0;
    if (own.length) {
      const diseased = unionOf(own.map((lesion) => lesion.mask));
      area = unionOf([leaf.mask, diseased]).area;
      lesionArea = diseased.area;
    }
    const severity = lesionArea / area;
    const grade = gradeOf(rule, severity);
    return { box: leaf.box, lesions: own.map((lesion) => lesion.box), area, lesionArea, severity, grade };
  });
}

/**
 * The share of all the leaves together that is lesion, or null if there is no leaf.
 * @param {Leaf[]} leaves
 */
export function pooledSeverity(leaves) {
  return leaves.length ? sum(leaves.map((leaf) => leaf.lesionArea)) / sum(leaves.map((leaf) => leaf.area)) : null;
}

/**
 * @param {Mask} lesion
 * @param {Mask} leaf
 * @param {Uint8Array} filled the leaf's pixels without its holes
 */
function pixelsNear(lesion, leaf, filled) {
  const reach = Math.max(LEAST_REACH, roundEven(REACH * Math.max(lesion.width, lesion.height)));
  const around = lesion.xyxy.map((edge, side) => (side < 2 ? edge - reach : edge + reach));
  const [left, top, right, bottom] = sharedBox(around, leaf.xyxy);
  let count = 0;
  for (let y = top; y < bottom; y++) {
    for (let x = left; x < right; x++) {
      count += filled[(y - leaf.top) * leaf.width + x - leaf.left];
    }
  }
  return count;
}
