// A `Mask` is one object's pixels.

import { boundingBox } from "./boxes.js";
import { largestFirst, sum } from "./numbers.js";
import { interpolate } from "./planes.js";

/** @import { Plane } from "./planes.js" */

// The headings of a walk along pixels' edges, each a left turn from the one before: down, right, up and left.
const STEPS = [
  [0, 1],
  [1, 0],
  [0, -1],
  [-1, 0],
];
// For each heading, the pixel that lies ahead and to the left of a corner. That to the right is the previous entry.
const AHEAD_LEFT = [
  [0, 0],
  [0, -1],
  [-1, -1],
  [-1, 0],
];

/** One object's pixels within a rectangle of the upright photo. They are kept as runs, since a photo may have many. */
export class Mask {
  /** @type {number[]} Where each stretch of the object starts and stops, counted row by row. */
  #edges = [];
  /** @type {Uint8Array | undefined} */
  #data;
  /** The number of its pixels. */
  area = 0;

  /**
   * @param {number[]} xyxy the rectangle, in whole pixels
   * @param {(data: Uint8Array, width: number) => void} paint sets the object's pixels to 1, if there is room for any
   */
  constructor([left, top, right, bottom], paint) {
    const isEmpty = right <= left || bottom <= top;
    this.left = left;
    this.top = top;
    this.width = isEmpty ? 0 : right - left;
    this.height = isEmpty ? 0 : bottom - top;
    const data = new Uint8Array(this.width * this.height + 1); // the spare 0 ends the last stretch
    if (!isEmpty) {
      paint(data, this.width);
    }
    for (let start = data.indexOf(1); start >= 0;) {
      const stop = data.indexOf(0, start);
      this.#edges.push(start, stop);
      this.area += stop - start;
      start = data.indexOf(1, stop);
    }
  }

  /** The rectangle row by row, with 1 inside the object and 0 outside. It is decoded on first use, and then kept. */
  get data() {
    this.#data ??= this.pixels();
    return this.#data;
  }

  /** The same as `data`, but decoded anew and not kept. */
  pixels() {
    const data = new Uint8Array(this.width * this.height);
    for (let index = 0; index < this.#edges.length; index += 2) {
      data.fill(1, this.#edges[index], this.#edges[index + 1]);
    }
    return data;
  }

  get xyxy() {
    return [this.left, this.top, this.left + this.width, this.top + this.height];
  }

  /** The outer outline of each part, as [x, y] corners along the edges of its pixels, largest first. */
  polygons() {
    // Parts of equal area come in OpenCV's order, from the bottom up.
    return largestFirst(outlinesOf(this).polygons.reverse(), polygonArea);
  }

  /** The same rectangle's pixels, with the object's holes filled. */
  filled() {
    return outlinesOf(this).filled;
  }
}

/** @param {Mask[]} masks */
export function unionOf(masks) {
  const xyxy = boundingBox(masks.map((mask) => mask.xyxy));
  return new Mask(xyxy, (data, width) => {
    for (const mask of masks) {
      const own = mask.pixels();
      for (let y = 0; y < mask.height; y++) {
        const start = (mask.top - xyxy[1] + y) * width + mask.left - xyxy[0];
        for (let x = 0; x < mask.width; x++) {
          data[start + x] |= own[y * mask.width + x];
        }
      }
    }
  });
}

/**
 * Set the pixels at which a plane is above a level. `xs` and `ys` say where in the plane each column and row lies.
 * @param {Uint8Array} data
 * @param {Plane} plane
 * @param {number[]} xs
 * @param {number[]} ys
 * @param {number} level
 */
export function paintAbove(data, plane, xs, ys, level) {
  interpolate(plane, xs, ys, (row, y) => {
    for (let x = 0; x < row.length; x++) {
      data[y * row.length + x] = row[x] > level ? 1 : 0;
    }
  });
}

/**
 * Scan the rows, and walk around each part on first meeting it. Whatever lies within such a walk is passed over.
 * @param {Mask} mask
 */
function outlinesOf(mask) {
  const { width, height } = mask;
  const data = mask.pixels();
  const walked = new Uint8Array((width + 1) * height); // the edge to the left of each pixel, and after each row
  const filled = new Uint8Array(data.length);
  const polygons = [];
  for (let y = 0; y < height; y++) {
    let inside = 0;
    for (let x = 0; x < width; x++) {
      if (!inside && data[y * width + x] && !walked[y * (width + 1) + x]) {
        polygons.push(walkAround(mask, data, x, y, walked));
      }
      inside ^= walked[y * (width + 1) + x];
      filled[y * width + x] = inside;
    }
  }
  return { polygons, filled };
}

/**
 * Walk from the top left corner of a part, with the part on the left hand. Pixels that touch at a corner are joined.
 * @param {Mask} mask
 * @param {Uint8Array} data its pixels
 * @param {number} startX
 * @param {number} startY
 * @param {Uint8Array} walked gains the upright edges of the walk
 */
function walkAround({ left, top, width }, data, startX, startY, walked) {
  let x = startX;
  let y = startY;
  const isInside = (/** @type {number[]} */ [across, down]) =>
    x + across >= 0 && x + across < width && data[(y + down) * width + x + across] === 1;
  const corners = [];
  let heading = 0;
  let previous = 3;
  do {
    if (heading !== previous) {
      corners.push([left + x, top + y]);
    }
    const [across, down] = STEPS[heading];
    if (down) {
      walked[Math.min(y, y + down) * (width + 1) + x] = 1;
    }
    x += across;
    y += down;
    previous = heading;
    const toTheRight = (heading + 3) % 4;
    if (isInside(AHEAD_LEFT[toTheRight])) {
      heading = toTheRight;
    } else if (!isInside(AHEAD_LEFT[heading])) {
      heading = (heading + 1) % 4;
    }
  } while (x !== startX || y !== startY);
  return corners;
}

/** @param {number[][]} corners */
function polygonArea(corners) {
  const strips = corners.map(([x, y], index) => x * (corners[(index + 1) % corners.length][1] - y));
  return Math.abs(sum(strips));
}
