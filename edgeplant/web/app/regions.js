// A result's boxes and outlines, at the size of the stored photo and in the form that a dataset takes.

/** @import { Result } from "../runtime/index.js" */

/**
 * @typedef {object} Region
 * @property {string} label
 * @property {number | null} confidence null for all of a segmenter's pixels of one class
 * @property {number[]} xyxy
 * @property {Uint32Array | null} runs COCO's: down each column in turn, the pixels outside it and inside it by turns
 */

/**
 * @param {Result} result
 * @param {number[]} sizeWh of the stored photo
 * @returns {Region[]}
 */
export function regionsOf(result, sizeWh) {
  const [width, height] = sizeWh;
  const scales = [width / result.width, height / result.height];
  // The result's column and row for each of the stored photo's.
  const columns = Int32Array.from({ length: width }, (_, x) => (x + 0.5) / scales[0]);
  const rows = Int32Array.from({ length: height }, (_, y) => (y + 0.5) / scales[1]);
  const regions = [];
  for (const { label, isOfClass } of segmentClasses(result)) {
    const { data, width: stride } = /** @type {NonNullable<Result["classMap"]>} */ (result.classMap);
    const outline = trace(sizeWh, [0, 0, width, height], (x, y) => isOfClass[data[rows[y] * stride + columns[x]]]);
    regions.push(outline && { label, confidence: null, ...outline });
  }
  for (const { xyxy, classId, confidence, mask } of result.boxes ?? []) {
    const scaled = (mask?.xyxy ?? xyxy).map((value, side) => Math.round(10 * value * scales[side % 2]) / 10);
    /** @type {Pick<Region, "xyxy" | "runs"> | null} */
    let outline = { xyxy: scaled, runs: null };
    if (mask) {
      outline = trace(sizeWh, scaled, (x, y) => {
        const across = columns[x] - mask.left;
        return across >= 0 && across < mask.width && mask.data[(rows[y] - mask.top) * mask.width + across] === 1;
      });
    }
    regions.push(outline && { label: result.classes[classId], confidence: Math.min(1, confidence), ...outline });
  }
  return regions.filter((region) => region !== null);
}

/**
 * A segmenter's classes that have pixels. A leaf takes in its lesions, and a vote has its lesions among its boxes.
 * @param {Result} result
 */
function segmentClasses({ segments, boxes }) {
  if (segments === null) {
    return [];
  }
  const { classes, areas, rule } = segments;
  const wanted = boxes ? rule.leaf : [...rule.leaf, ...rule.lesions];
  return wanted
    .filter((classId) => areas[classId] > 0)
    .map((classId) => {
      const isTheLeaf = rule.leaf.length === 1 && rule.leaf[0] === classId;
      const covered = isTheLeaf ? [classId, ...rule.lesions] : [classId];
      return { label: classes[classId], isOfClass: classes.map((_, other) => covered.includes(other)) };
    });
}

/**
 * The runs and the bounds of some pixels, or null if there are none.
 * @param {number[]} sizeWh
 * @param {number[]} within a box that holds them all
 * @param {(x: number, y: number) => boolean} isInside
 */
function trace([width, height], within, isInside) {
  const [left, top] = within.slice(0, 2).map((value) => Math.max(0, Math.floor(value)));
  const right = Math.min(width, Math.ceil(within[2]));
  const bottom = Math.min(height, Math.ceil(within[3]));
  const xyxy = [width, height, 0, 0];
  /** @type {number[]} where each run inside starts and ends */
  const edges = [];
  for (let x = left; x < right; x++) {
    for (let y = top; y < bottom; y++) {
      if (!isInside(x, y)) {
        continue;
      }
      const at = x * height + y;
      if (edges[edges.length - 1] === at) {
        edges[edges.length - 1] = at + 1;
      } else {
        edges.push(at, at + 1);
      }
      xyxy[0] = Math.min(xyxy[0], x);
      xyxy[1] = Math.min(xyxy[1], y);
      xyxy[2] = x + 1;
      xyxy[3] = Math.max(xyxy[3], y + 1);
    }
  }
  if (edges.length === 0) {
    return null;
  }
  const runs = Uint32Array.from([...edges, width * height], (edge, index) => edge - (edges[index - 1] ?? 0));
  return { xyxy, runs };
}
