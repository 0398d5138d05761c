// Corrects for field light, as runtime/illumination.py does. Each function changes a raster from `newRaster` in place.

import { clamp, mirrored, roundEven, sum } from "./numbers.js";
import { averagedPlane, blurredPlane, resizedPlane } from "./planes.js";
import { greyOf } from "./raster.js";

/** @import { Raster } from "./raster.js" */

const CLIP_LIMIT = 2;
const MAX_GAIN = 4;
const GRID = 24; // cells along the longer side, in which Retinex estimates the light
const SURROUNDS = [1, 3, 8]; // the sigmas of its Gaussians, in cells
const TARGET_GREY = 120;
const LEVELS = 256;
const { fround } = Math;

/**
 * A view of the bytes that rounds and saturates what is stored in it, exactly as OpenCV does.
 * @param {Raster} raster
 */
function saturating({ data }) {
  return new Uint8ClampedArray(data.buffer, data.byteOffset, data.length);
}

/**
 * Scale the channels to one mean.
 * @param {Raster} raster
 */
export function greyWorld(raster) {
  const data = saturating(raster);
  const means = [0, 1, 2].map((channel) => {
    let total = 0;
    for (let at = channel; at < data.length; at += 3) {
      total += data[at];
    }
    return Math.max(total / (data.length / 3), 1);
  });
  means.forEach((mean, channel) => {
    const gain = fround(Math.min(sum(means) / 3 / mean, MAX_GAIN));
    for (let at = channel; at < data.length; at += 3) {
      data[at] = fround(data[at] * gain);
    }
  });
}

/**
 * Apply multi-scale Retinex to intensity alone.
 * @param {Raster} raster
 */
export function retinex(raster) {
  const { width, height } = raster;
  const scale = GRID / Math.max(width, height);
  const [columns, rows] = [width, height].map((side) => Math.max(1, roundEven(side * scale)));
  const small = averagedPlane({ data: new Float32Array(greyOf(raster)), width, height }, columns, rows);
  const round = width === 2 * columns && height === 2 * rows ? Math.round : roundEven; // as OpenCV does
  small.data = small.data.map((level) => round(level) + 1);
  const [first, second, third] = SURROUNDS.map((sigma) => blurredPlane(small, sigma).data);
  const cellGains = first.map((_, at) =>
    Math.min(TARGET_GREY / Math.cbrt(first[at] * second[at] * third[at]), MAX_GAIN),
  );
  const gains = resizedPlane({ data: cellGains, width: columns, height: rows }, width, height).data;
  const data = saturating(raster);
  for (let pixel = 0; pixel < gains.length; pixel++) {
    for (let at = 3 * pixel; at < 3 * pixel + 3; at++) {
      data[at] *= gains[pixel];
    }
  }
}

/**
 * Apply contrast-limited histogram equalisation to luma. The factors are those of OpenCV's YCrCb, in 14 bits.
 * @param {Raster} raster
 * @param {number} grid tiles on each side
 */
export function clahe(raster, grid) {
  const data = saturating(raster);
  const luma = new Uint8Array(raster.width * raster.height);
  for (let pixel = 0; pixel < luma.length; pixel++) {
    luma[pixel] = descaled(data[3 * pixel] * 4899 + data[3 * pixel + 1] * 9617 + data[3 * pixel + 2] * 1868);
  }
  const levelled = equalised(luma, raster.width, raster.height, grid);
  for (let pixel = 0; pixel < luma.length; pixel++) {
    const redness = clamp(descaled((data[3 * pixel] - luma[pixel]) * 11682), -128, 127);
    const blueness = clamp(descaled((data[3 * pixel + 2] - luma[pixel]) * 9241), -128, 127);
    data[3 * pixel] = levelled[pixel] + descaled(redness * 22987);
    data[3 * pixel + 1] = levelled[pixel] + descaled(redness * -11698 + blueness * -5636);
    data[3 * pixel + 2] = levelled[pixel] + descaled(blueness * 29049);
  }
}

/** @param {number} value */
function descaled(value) {
  return (value + 8192) >> 14;
}

/**
 * Map each pixel by the curves of the four tiles around it.
 * @param {Uint8Array} luma
 * @param {number} width
 * @param {number} height
 * @param {number} grid
 */
function equalised(luma, width, height, grid) {
  // If either side does not divide, OpenCV extends both.
  const extra = width % grid || height % grid ? 1 : 0;
  const tileWidth = Math.floor(width / grid) + extra;
  const tileHeight = Math.floor(height / grid) + extra;
  const counts = Array.from({ length: grid * grid }, () => new Int32Array(LEVELS));
  for (let y = 0; y < grid * tileHeight; y++) {
    const rowStart = mirrored(y, height) * width;
    const firstTile = Math.floor(y / tileHeight) * grid;
    for (let x = 0; x < grid * tileWidth; x++) {
      counts[firstTile + Math.floor(x / tileWidth)][luma[rowStart + (x < width ? x : mirrored(x, width))]]++;
    }
  }
  const curves = counts.map((histogram) => curveOf(histogram, tileWidth * tileHeight));
  const columns = neighbours(width, tileWidth, grid);
  const result = new Uint8ClampedArray(luma.length);
  neighbours(height, tileHeight, grid).forEach((row, y) => {
    const above = row.before * grid;
    const below = row.after * grid;
    for (let x = 0; x < width; x++) {
      const { before, after, share } = columns[x];
      const level = luma[y * width + x];
      const upper = blend(curves[above + before][level], curves[above + after][level], share);
      const lower = blend(curves[below + before][level], curves[below + after][level], share);
      result[y * width + x] = blend(upper, lower, row.share);
    }
  });
  return result;
}

/**
 * A tile's new level for each old one. What a bin holds above the limit is spread over them all.
 * @param {Int32Array} histogram
 * @param {number} area
 */
function curveOf(histogram, area) {
  const limit = Math.max(1, Math.floor((CLIP_LIMIT * area) / LEVELS));
  const clipped = histogram.map((count) => Math.min(count, limit));
  const excess = area - sum(clipped);
  const remainder = excess % LEVELS;
  for (let given = 0; given < remainder; given++) {
    clipped[given * Math.floor(LEVELS / remainder)]++;
  }
  const scale = fround((LEVELS - 1) / area);
  const curve = new Uint8ClampedArray(LEVELS);
  let total = 0;
  for (let level = 0; level < LEVELS; level++) {
    total += clipped[level] + Math.floor(excess / LEVELS);
    curve[level] = fround(total * scale);
  }
  return curve;
}

/**
 * For each pixel along an axis, the two tiles whose centres it lies between, and how far towards the second.
 * @param {number} count
 * @param {number} tileSide
 * @param {number} grid
 */
function neighbours(count, tileSide, grid) {
  return Array.from({ length: count }, (_, place) => {
    const position = fround(fround(place * fround(1 / tileSide)) - 0.5);
    const tile = Math.floor(position);
    return { before: Math.max(tile, 0), after: Math.min(tile + 1, grid - 1), share: fround(position - tile) };
  });
}

/**
 * In single precision, since many blends end in a half, and the last bit decides how those round.
 * @param {number} first
 * @param {number} second
 * @param {number} share
 */
function blend(first, second, share) {
  return fround(fround(first * fround(1 - share)) + fround(second * share));
}
