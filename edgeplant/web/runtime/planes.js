// Planes of floats, such as logits, and OpenCV's ways of resizing and blurring them.

import { clamp, mirrored, range, roundEven, sum } from "./numbers.js";

/** @typedef {{data: Float32Array, width: number, height: number}} Plane */
/** @typedef {{index: number, weight: number}[]} Kernel What one place takes from those of a source, along an axis. */

/**
 * Interpolate a plane bilinearly at the crossings of some columns and rows. Beyond its edge, the edge goes on.
 * @param {Plane} plane
 * @param {number[]} xs where pixels' centres are whole numbers
 * @param {number[]} ys
 * @param {(row: Float32Array, y: number) => void} take is given each row in turn, in memory that the next overwrites
 */
export function interpolate({ data, width, height }, xs, ys, take) {
  const lefts = Int32Array.from(xs, (x) => clamp(x, 0, width - 1));
  const shares = Float32Array.from(xs, (x, place) => clamp(x, 0, width - 1) - lefts[place]);
  const line = new Float32Array(width + 1); // the spare place is read with a weight of 0
  const row = new Float32Array(xs.length);
  for (let y = 0; y < ys.length; y++) {
    const position = clamp(ys[y], 0, height - 1);
    const above = Math.floor(position);
    const below = Math.min(above + 1, height - 1);
    const share = position - above;
    for (let x = 0; x < width; x++) {
      line[x] = data[above * width + x] * (1 - share) + data[below * width + x] * share;
    }
    for (let x = 0; x < row.length; x++) {
      row[x] = line[lefts[x]] * (1 - shares[x]) + line[lefts[x] + 1] * shares[x];
    }
    take(row, y);
  }
}

/**
 * Where the places from `start` to `end` of a resized axis lie in its source.
 * @param {number} sourceCount
 * @param {number} count
 */
export function centres(sourceCount, count, start = 0, end = count) {
  return range(end - start).map((place) => ((start + place + 0.5) * sourceCount) / count - 0.5);
}

/**
 * `cv2.resize(plane, (width, height))`.
 * @param {Plane} plane
 * @param {number} width
 * @param {number} height
 * @returns {Plane}
 */
export function resizedPlane(plane, width, height) {
  const data = new Float32Array(width * height);
  interpolate(plane, centres(plane.width, width), centres(plane.height, height), (row, y) => data.set(row, y * width));
  return { data, width, height };
}

/**
 * `cv2.resize` with INTER_AREA: each new pixel is the mean of what it covers.
 * @param {Plane} plane
 * @param {number} width
 * @param {number} height
 */
export function averagedPlane(plane, width, height) {
  return filtered(plane, coverage(plane.width, width), coverage(plane.height, height));
}

/**
 * `cv2.GaussianBlur(plane, (0, 0), sigma)`.
 * @param {Plane} plane
 * @param {number} sigma
 */
export function blurredPlane(plane, sigma) {
  return filtered(plane, gaussian(plane.width, sigma), gaussian(plane.height, sigma));
}

/**
 * @param {number} sourceCount
 * @param {number} count
 * @returns {Kernel[]}
 */
function coverage(sourceCount, count) {
  const step = sourceCount / count;
  return range(count).map((place) => {
    const start = place * step;
    const end = Math.min(start + step, sourceCount);
    const indices = range(Math.ceil(end) - Math.floor(start)).map((tap) => Math.floor(start) + tap);
    return indices.map((index) => ({ index, weight: (Math.min(end, index + 1) - Math.max(start, index)) / step }));
  });
}

/**
 * @param {number} count
 * @param {number} sigma
 * @returns {Kernel[]}
 */
function gaussian(count, sigma) {
  const reach = roundEven(8 * sigma + 1) >> 1;
  const bell = range(2 * reach + 1).map((tap) => Math.exp(-((tap - reach) ** 2) / (2 * sigma ** 2)));
  const total = sum(bell);
  return range(count).map((place) =>
    bell.map((height, tap) => ({ index: mirrored(place + tap - reach, count), weight: height / total })),
  );
}

/**
 * @param {Plane} plane
 * @param {Kernel[]} across one for each column of the result
 * @param {Kernel[]} down one for each row
 * @returns {Plane}
 */
function filtered(plane, across, down) {
  return filteredAndTransposed(filteredAndTransposed(plane, across), down);
}

/**
 * @param {Plane} plane
 * @param {Kernel[]} kernels
 * @returns {Plane}
 */
function filteredAndTransposed({ data, width, height }, kernels) {
  const result = new Float32Array(kernels.length * height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < kernels.length; x++) {
      let total = 0;
      for (const { index, weight } of kernels[x]) {
        total += data[y * width + index] * weight;
      }
      result[x * height + y] = total;
    }
  }
  return { data: result, width: height, height: kernels.length };
}
