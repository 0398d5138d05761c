// The resize of Pillow 13, to the bit, for a model that was trained with timm's or torchvision's transforms.

import { clamp, range, sum } from "./numbers.js";
import { newRaster } from "./raster.js";

/** @import { Raster } from "./raster.js" */
/** @typedef {{reach: number, weight: (distance: number) => number}} Filter */

const BITS = 22; // of a fixed-point weight

/** @type {Record<string, Filter>} */
export const PILLOW_FILTERS = {
  bilinear: { reach: 1, weight: (distance) => Math.max(0, 1 - distance) },
  bicubic: { reach: 2, weight: cubic },
};

/**
 * Keys's cubic, with a = -0.5.
 * @param {number} distance
 */
function cubic(distance) {
  if (distance < 1) {
    return (1.5 * distance - 2.5) * distance * distance + 1;
  }
  return distance < 2 ? -0.5 * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/**
 * @param {Raster} raster
 * @param {number} width
 * @param {number} height
 * @param {string} name a key of PILLOW_FILTERS
 */
export function resizedByPillow(raster, width, height, name) {
  const across = kernels(raster.width, width, PILLOW_FILTERS[name]);
  const down = kernels(raster.height, height, PILLOW_FILTERS[name]);
  // The order shows in the rounding. Before version 13, Pillow always went along the rows first.
  if (raster.height - height > Math.max(0, 2 * (raster.width - width))) {
    return resampled(resampled(raster, down, false), across, true);
  }
  return resampled(resampled(raster, across, true), down, false);
}

/**
 * For each place that is made along an axis, the source's first place that counts, and the weights from there on.
 * @param {number} sourceCount
 * @param {number} count
 * @param {Filter} filter
 */
function kernels(sourceCount, count, filter) {
  const step = sourceCount / count;
  const widening = Math.max(1, step);
  const reach = filter.reach * widening;
  return range(count).map((place) => {
    const centre = (place + 0.5) * step;
    const first = Math.max(0, Math.trunc(centre - reach + 0.5));
    const end = Math.min(sourceCount, Math.trunc(centre + reach + 0.5));
    const exact = range(end - first).map((tap) => filter.weight(Math.abs(first + tap - centre + 0.5) / widening));
    const total = sum(exact);
    const weights = Int32Array.from(exact, (weight) => (weight / total) * 2 ** BITS + Math.sign(weight) / 2);
    return { first, weights };
  });
}

/**
 * Filter a raster along its rows, or else along its columns.
 * @param {Raster} source
 * @param {{first: number, weights: Int32Array}[]} byPlace
 * @param {boolean} alongRows
 */
function resampled(source, byPlace, alongRows) {
  const { data, channels, stride } = source;
  const target = alongRows ? newRaster(byPlace.length, source.height) : newRaster(source.width, byPlace.length);
  const step = alongRows ? channels : stride;
  const half = 1 << (BITS - 1);
  let to = 0;
  for (let y = 0; y < target.height; y++) {
    for (let x = 0; x < target.width; x++) {
      const { first, weights } = byPlace[alongRows ? x : y];
      let from = first * step + (alongRows ? y * stride : x * channels);
      let red = half;
      let green = half;
      let blue = half;
      for (let tap = 0; tap < weights.length; tap++, from += step) {
        red += data[from] * weights[tap];
        green += data[from + 1] * weights[tap];
        blue += data[from + 2] * weights[tap];
      }
      target.data[to++] = clamp(red >> BITS, 0, 255);
      target.data[to++] = clamp(green >> BITS, 0, 255);
      target.data[to++] = clamp(blue >> BITS, 0, 255);
    }
  }
  return target;
}
