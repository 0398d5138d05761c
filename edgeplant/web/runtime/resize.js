// OpenCV's bilinear resize, to the bit. A canvas resizes otherwise, and in each browser in its own way.

import { clamp, roundEven } from "./numbers.js";
import { copyInto, newRaster } from "./raster.js";

/** @import { Raster } from "./raster.js" */

const ONE = 2048; // OpenCV's weights are fixed-point numbers of 11 bits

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
    const aboveWeight = rows[row + 2];
    const belowWeight = rows[row + 3];
    for (let column = 0; column < columns.length; column += 4) {
      const left = columns[column];
      const right = columns[column + 1];
      const leftWeight = columns[column + 2];
      const rightWeight = columns[column + 3];
      for (let channel = 0; channel < 3; channel++) {
        const upper = data[above + left + channel] * leftWeight + data[above + right + channel] * rightWeight;
        const lower = data[below + left + channel] * leftWeight + data[below + right + channel] * rightWeight;
        made[to++] = (((aboveWeight * (upper >> 4)) >> 16) + ((belowWeight * (lower >> 4)) >> 16) + 2) >> 2;
      }
    }
  }
  return result;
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
  let to = 0;
  for (let y = 0; y < height; y++) {
    const down = 2 * y + 1 < raster.height ? stride : 0;
    for (let x = 0; x < width; x++) {
      const across = 2 * x + 1 < raster.width ? channels : 0;
      const corner = 2 * y * stride + 2 * x * channels;
      const isWhole = down > 0 && across > 0; // OpenCV rounds the squares that an odd side cuts in another way
      for (let at = corner; at < corner + 3; at++) {
        const total = data[at] + data[at + across] + data[at + down] + data[at + down + across];
        made[to++] = isWhole ? (total + 2) >> 2 : roundEven(total / 4);
      }
    }
  }
  return result;
}
