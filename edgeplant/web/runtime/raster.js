// Colour pictures in memory. A part of one is a view, so that tiles and lesions are never copied.

import { PhotoError } from "./errors.js";

/**
 * @typedef {object} Pixels Upright RGBA, row by row, as in an `ImageData`. Alpha is ignored.
 * @property {Uint8Array | Uint8ClampedArray} data
 * @property {number} width
 * @property {number} height
 */

/**
 * @typedef {object} Raster
 * @property {Uint8Array} data
 * @property {number} width
 * @property {number} height
 * @property {number} channels 3 or 4, of which the first are red, green and blue
 * @property {number} stride the bytes from one row to the next
 */

/**
 * A new, black RGB raster with no gaps between its rows.
 * @param {number} width
 * @param {number} height
 * @returns {Raster}
 */
export function newRaster(width, height) {
  return { data: new Uint8Array(width * height * 3), width, height, channels: 3, stride: width * 3 };
}

/**
 * @param {Pixels} pixels
 * @returns {Raster}
 */
export function rasterOf(pixels) {
  const { data, width, height } = pixels ?? {};
  const isBytes = ArrayBuffer.isView(data) && data.BYTES_PER_ELEMENT === 1;
  const hasSize = Number.isInteger(width) && Number.isInteger(height) && width > 0 && height > 0;
  if (!isBytes || !hasSize || data.length !== width * height * 4) {
    throw new PhotoError(
      "Expected a Blob, a File, or RGBA pixels as {data, width, height} with 4 bytes for each pixel. " +
        `Got ${data?.length ?? "no"} values for a size of ${width}x${height}.`,
    );
  }
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.length);
  return { data: bytes, width, height, channels: 4, stride: width * 4 };
}

/**
 * A view of the part within a box, which may reach beyond the right and bottom edges.
 * @param {Raster} raster
 * @param {readonly number[]} xyxy
 * @returns {Raster}
 */
export function partOf(raster, [left, top, right, bottom]) {
  const { channels, stride } = raster;
  const data = raster.data.subarray(top * stride + left * channels);
  const width = Math.min(right, raster.width) - left;
  const height = Math.min(bottom, raster.height) - top;
  return { data, width, height, channels, stride };
}

/**
 * Copy the colours of `source` into the top left corner of `target`, and return that.
 * @param {Raster} source
 * @param {Raster} target
 */
export function copyInto(source, target) {
  const { data, width, height, channels } = source;
  const { data: copy, channels: copyChannels } = target;
  for (let y = 0; y < height; y++) {
    let from = y * source.stride;
    let to = y * target.stride;
    for (let x = 0; x < width; x++, from += channels, to += copyChannels) {
      copy[to] = data[from];
      copy[to + 1] = data[from + 1];
      copy[to + 2] = data[from + 2];
    }
  }
  return target;
}

/**
 * The grey level of the pixel that starts at a byte, by OpenCV's weights.
 * @param {Uint8Array} data
 * @param {number} at
 */
export function greyAt(data, at) {
  return (data[at] * 9798 + data[at + 1] * 19235 + data[at + 2] * 3735 + 16384) >> 15;
}

/**
 * Each pixel's grey level, row by row.
 * @param {Raster} raster
 */
export function greyOf({ data, width, height, channels, stride }) {
  const grey = new Uint8Array(width * height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      grey[y * width + x] = greyAt(data, y * stride + x * channels);
    }
  }
  return grey;
}

/**
 * @param {Uint8Array | Uint8ClampedArray} data
 * @param {number} channels
 */
export function swapRedAndBlue(data, channels) {
  for (let at = 0; at < data.length; at += channels) {
    const red = data[at];
    data[at] = data[at + 2];
    data[at + 2] = red;
  }
}
