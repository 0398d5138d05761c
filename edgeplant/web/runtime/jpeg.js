// Decodes a camera's JPEG at 1/2, 1/4 or 1/8 scale, to the bit as libjpeg-turbo does for the Python runtime.
//
// A browser gives only the whole picture. Averaging that is off by a level or more in most pixels, which is enough to
// change an INT8 model's close calls, and it takes 48 MB for 12 megapixels.

import { BitReader, BlockReader, ScanError } from "./jpeg-blocks.js";
import { cameraCoding } from "./jpeg-headers.js";
import { clamp } from "./numbers.js";

/** @import { Samples } from "./jpeg-blocks.js" */
/** @import { Jpeg } from "./jpeg-headers.js" */

/**
 * The stored pixels as RGBA, or null if the JPEG is of another kind or does not decode cleanly.
 * @param {Jpeg} jpeg
 * @param {number} factor
 */
export function decodeReduced(jpeg, factor) {
  const coding = cameraCoding(jpeg);
  if (!coding) {
    return null;
  }
  const { components, restartInterval } = coding;
  // The size of a unit of the scan, in the pixels that are made.
  const unitWidth = (8 / factor) * Math.max(...components.map((component) => component.across));
  const unitHeight = (8 / factor) * Math.max(...components.map((component) => component.down));
  const width = Math.ceil(jpeg.width / factor);
  const height = Math.ceil(jpeg.height / factor);
  const columns = Math.ceil(width / unitWidth);
  const rows = Math.ceil(height / unitHeight);
  const allSamples = components.map(({ across, down }) => {
    // A chroma that was stored at half the size shrinks less, so that it need not be enlarged afterwards.
    const side = Math.min(8, unitWidth / across, unitHeight / down);
    const stride = columns * across * side;
    return { data: new Uint8ClampedArray(stride * rows * down * side), stride, side };
  });
  const readers = components.map((component, index) => new BlockReader(component, allSamples[index]));
  try {
    readUnits(new BitReader(jpeg.scan), readers, columns, rows, restartInterval);
  } catch (error) {
    if (error instanceof ScanError) {
      return null;
    }
    throw error;
  }
  const planes = allSamples.map((samples, index) => {
    const across = unitWidth / (components[index].across * samples.side);
    const down = unitHeight / (components[index].down * samples.side);
    return enlarged(samples, width, height, across, down, factor < 8 && across * down === 2);
  });
  return { data: rgbaOf(planes), width, height };
}

/**
 * @param {BitReader} bits
 * @param {BlockReader[]} readers
 * @param {number} columns
 * @param {number} rows
 * @param {number} restartInterval
 */
function readUnits(bits, readers, columns, rows, restartInterval) {
  for (let unit = 0; unit < columns * rows; unit++) {
    if (restartInterval && unit && unit % restartInterval === 0) {
      bits.restart();
      readers.forEach((reader) => (reader.dc = 0));
    }
    for (const reader of readers) {
      reader.readUnit(bits, unit % columns, Math.floor(unit / columns));
    }
  }
}

/**
 * A sample for each pixel. They are repeated, or with `blends`, each takes a quarter from its nearer neighbour.
 * @param {Samples} samples
 * @param {number} width
 * @param {number} height
 * @param {number} across the pixels for each sample: 1, 2 or 4
 * @param {number} down
 * @param {boolean} blends only where one of those is 2 and the other 1
 */
function enlarged({ data, stride }, width, height, across, down, blends) {
  const plane = new Uint8Array(width * height);
  const lastColumn = Math.ceil(width / across) - 1;
  const lastRow = Math.ceil(height / down) - 1;
  for (let y = 0; y < height; y++) {
    const row = Math.floor(y / down);
    if (across === 1 && !blends) {
      plane.set(data.subarray(row * stride, row * stride + width), y * width);
      continue;
    }
    for (let x = 0; x < width; x++) {
      const column = Math.floor(x / across);
      const own = data[row * stride + column];
      const isSecond = (across === 2 ? x : y) & 1;
      const step = 2 * isSecond - 1;
      const nearRow = across === 2 ? row : clamp(row + step, 0, lastRow);
      const nearColumn = across === 2 ? clamp(column + step, 0, lastColumn) : column;
      plane[y * width + x] = blends ? (3 * own + data[nearRow * stride + nearColumn] + 1 + isSecond) >> 2 : own;
    }
  }
  return plane;
}

/**
 * The factors are JFIF's, in 16 bits. Alpha is left at 0.
 * @param {Uint8Array[]} planes luma alone, or with the blue and the red chroma
 */
function rgbaOf([luma, blues, reds]) {
  const data = new Uint8ClampedArray(4 * luma.length);
  for (let pixel = 0; pixel < luma.length; pixel++) {
    const blueness = blues ? blues[pixel] - 128 : 0;
    const redness = reds ? reds[pixel] - 128 : 0;
    data[4 * pixel] = luma[pixel] + ((91881 * redness + 32768) >> 16);
    data[4 * pixel + 1] = luma[pixel] + ((-22554 * blueness - 46802 * redness + 32768) >> 16);
    data[4 * pixel + 2] = luma[pixel] + ((116130 * blueness + 32768) >> 16);
  }
  return data;
}
