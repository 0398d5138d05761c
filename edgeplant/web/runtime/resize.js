// OpenCV's bilinear resize, to the bit. A canvas resizes otherwise, and in each browser in its own way.

import { clamp, roundEven } from "./numbers.js";
import { copyInto, newRaster } from "./raster.js";

/** @import { Raster } from "./raster.js" */

const ONE = 2048; // OpenCV's weights are fixed-point numbers of 11 bits
const { imul } = Math;

/**
 * Resize as `_resized_by_opencv` in runtime/preprocess.py does. The result is a new RGB raster.
 * @param {Raster} raster
 * @param {number} width
 * @param {number} height
 * @param {boolean} antialias
 */
export function resizedByOpenCv(raster, width, height, antialias) {
  const across = antialias ? raster.width / width : 1;
  const down = antialias ? raster.height / height : 1;
  if (across > 4 || down > 4) {
    return halved(bilinear(raster, 2 * width, 2 * height));
  }
  if (across > 2 && down > 2) {
    return bilinear(halved(raster), width, height);
  }
  if (across > 2) {
    return bilinear(sampled(raster, roundEven(raster.width / 2), raster.height, 2, 1), width, height);
  }
  if (down > 2) {
    return bilinear(sampled(raster, raster.width, roundEven(raster.height / 2), 1, 2), width, height);
  }
  return bilinear(raster, width, height);
}

/**
 * `cv2.resize(raster, (width, height))`.
 * @param {Raster} raster
 * @param {number} width
 * @param {number} height
 */
export function bilinear(raster, width, height) {
  if (raster.width === width && raster.height === height) {
    return copyInto(raster, newRaster(width, height));
  }
  // Dividing once would be the same but for the last bit, which can change a weight.
  return sampled(raster, width, height, 1 / (width / raster.width), 1 / (height / raster.height));
}

/**
 * @param {Raster} raster
 * @param {number} width
 * @param {number} height
 * @param {number} stepX the source's pixels for each one made
 * @param {number} stepY
 */
function sampled(raster, width, height, stepX, stepY) {
  const { data, channels, stride } = raster;
  const columns = taps(width, stepX, raster.width, channels);
  const rows = taps(height, stepY, raster.height, stride);
  const result = newRaster(width, height);
  const made = result.data;
  let to = 0;
  for (let row = 0; row < rows.length; row += 4) {
    const above = rows[row];
    const below = rows[row + 1];
    const upper = rows[row + 2];
    const lower = rows[row + 3];
    for (let column = 0; column < columns.length; column += 4) {
      const a = above + columns[column];
      const b = above + columns[column + 1];
      const c = below + columns[column];
      const d = below + columns[column + 1];
      const left = columns[column + 2];
      const right = columns[column + 3];
      // Most of a small model's time outside the engine is spent here, and a loop over the channels adds a fifth.
      made[to++] = mixed(data[a], data[b], data[c], data[d], left, right, upper, lower);
      made[to++] = mixed(data[a + 1], data[b + 1], data[c + 1], data[d + 1], left, right, upper, lower);
      made[to++] = mixed(data[a + 2], data[b + 2], data[c + 2], data[d + 2], left, right, upper, lower);
    }
  }
  return result;
}

/**
 * The level between `a` and `b` above and `c` and `d` below, from the weights of the two columns and the two rows.
 * @param {number} a
 * @param {number} b
 * @param {number} c
 * @param {number} d
 * @param {number} left
 * @param {number} right
 * @param {number} upper
 * @param {number} lower
 */
function mixed(a, b, c, d, left, right, upper, lower) {
  const above = (imul(a, left) + imul(b, right)) >> 4;
  const below = (imul(c, left) + imul(d, right)) >> 4;
  return ((imul(upper, above) >> 16) + (imul(lower, below) >> 16) + 2) >> 2;
}

/**
 * Four numbers for each place along an axis: the offsets of its two neighbours in the source, and their weights.
 * @param {number} count
 * @param {number} step
 * @param {number} sourceCount
 * @param {number} bytes from one of the source's places to the next
 */
function taps(count, step, sourceCount, bytes) {
  const table = new Int32Array(4 * count);
  for (let place = 0; place < count; place++) {
    const position = Math.fround((place + 0.5) * step - 0.5);
    const before = Math.floor(position);
    const share = Math.fround(position - before);
    table[4 * place] = clamp(before, 0, sourceCount - 1) * bytes;
    table[4 * place + 1] = clamp(before + 1, 0, sourceCount - 1) * bytes;
    table[4 * place + 2] = roundEven(Math.fround(1 - share) * ONE);
    table[4 * place + 3] = roundEven(share * ONE);
  }
  return table;
}

/**
 * `cv2.resize(raster, None, fx=0.5, fy=0.5)`, which averages squares of four.
 * @param {Raster} raster
 */
function halved(raster) {
  const { data, channels, stride } = raster;
  const result = newRaster(roundEven(raster.width / 2), roundEven(raster.height / 2));
  const { data: made, width, height } = result;
  for (let y = 0; y < height; y++) {
    const isWholeRow = 2 * y + 1 < raster.height;
    const wholeSquares = isWholeRow ? raster.width >> 1 : 0;
    let to = y * result.stride;
    let a = 2 * y * stride;
    for (let x = 0; x < wholeSquares; x++, a += 2 * channels) {
      const b = a + channels;
      const c = a + stride;
      const d = c + channels;
      made[to++] = (data[a] + data[b] + data[c] + data[d] + 2) >> 2;
      made[to++] = (data[a + 1] + data[b + 1] + data[c + 1] + data[d + 1] + 2) >> 2;
      made[to++] = (data[a + 2] + data[b + 2] + data[c + 2] + data[d + 2] + 2) >> 2;
    }
    // An odd side cuts the last squares to two pixels, or in the corner to one. OpenCV rounds those in another way.
    for (let x = wholeSquares; x < width; x++, a += 2 * channels) {
      const apart = (isWholeRow ? stride : 0) + (2 * x + 1 < raster.width ? channels : 0);
      for (let at = a; at < a + 3; at++) {
        made[to++] = roundEven((data[at] + data[at + apart]) / 2);
      }
    }
  }
  return result;
}
