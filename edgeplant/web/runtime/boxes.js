// Boxes, and how they overlap.

/** @import { Mask } from "./masks.js" */

/**
 * @typedef {object} Box
 * @property {number[]} xyxy in the upright photo's pixels
 * @property {number} confidence
 * @property {number} classId an index into the result's classes
 * @property {Mask | null} mask from a model of instances
 */

/** @param {number[]} xyxy */
export function boxArea(xyxy) {
  return Math.max(xyxy[2] - xyxy[0], 0) * Math.max(xyxy[3] - xyxy[1], 0);
}

/**
 * The intersection of two boxes. Where they are apart, it has no area.
 * @param {number[]} first
 * @param {number[]} second
 */
export function sharedBox(first, second) {
  return first.map((value, side) => (side < 2 ? Math.max(value, second[side]) : Math.min(value, second[side])));
}

/**
 * The smallest box that holds all of these.
 * @param {number[][]} boxes
 */
export function boundingBox(boxes) {
  return boxes.reduce((first, second) =>
    first.map((value, side) => (side < 2 ? Math.min(value, second[side]) : Math.max(value, second[side]))),
  );
}

/**
 * @param {number[]} first
 * @param {number[]} second
 */
export function sharedArea(first, second) {
  const width = Math.min(first[2], second[2]) - Math.max(first[0], second[0]);
  const height = Math.min(first[3], second[3]) - Math.max(first[1], second[1]);
  return width > 0 && height > 0 ? width * height : 0;
}

/**
 * Non-maximum suppression: drop each box whose IoU with an earlier one that stays is above `iou`.
 * @template {{xyxy: number[], classId: number}} T
 * @param {Iterable<T>} surestFirst
 * @param {number} iou
 * @param {{acrossClasses: boolean, most?: number}} options
 */
export function withoutOverlaps(surestFirst, iou, { acrossClasses, most = Infinity }) {
  /** @type {T[]} */
  const kept = [];
  for (const box of surestFirst) {
    const covers = (/** @type {T} */ surer) => {
      const both = acrossClasses || surer.classId === box.classId ? sharedArea(surer.xyxy, box.xyxy) : 0;
      return both > 0 && both > iou * (boxArea(surer.xyxy) + boxArea(box.xyxy) - both);
    };
    if (!kept.some(covers)) {
      kept.push(box);
    }
    if (kept.length === most) {
      break;
    }
  }
  return kept;
}
