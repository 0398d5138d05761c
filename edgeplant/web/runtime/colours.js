// Tells whether a photo's colours are like those of the leaves that a model knows, as runtime/colours.py does.

import { roundEven, sum } from "./numbers.js";

/** @import { Colours } from "./manifest.js" */

const HUES = 12;
const SATURATIONS = 3;
const GREEN_BINS = [2 * SATURATIONS, 6 * SATURATIONS]; // the hues from yellow to cyan
// OpenCV's HSV divides by these tables of 12 bits. Its hues go up to 180.
const SATURATION_STEPS = Int32Array.from({ length: 256 }, (_, value) => value && roundEven((255 << 12) / value));
const HUE_STEPS = Int32Array.from({ length: 256 }, (_, spread) => spread && roundEven((30 << 12) / spread));
const HUE_BINS = Uint8Array.from({ length: 180 }, (_, hue) => Math.floor((hue * HUES) / 180) * SATURATIONS);

/**
 * An input's palette, of length 1: the roots of its pixels' shares by hue and saturation.
 * @param {Uint8Array} rgb
 */
export function paletteOf(rgb) {
  const counts = new Int32Array(HUES * SATURATIONS);
  for (let at = 0; at < rgb.length; at += 3) {
    const red = rgb[at];
    const green = rgb[at + 1];
    const blue = rgb[at + 2];
    const value = Math.max(red, green, blue);
    const spread = value - Math.min(red, green, blue);
    let turn = red - green + 4 * spread;
    if (value === red) {
      turn = green - blue;
    } else if (value === green) {
      turn = blue - red + 2 * spread;
    }
    const hue = (turn * HUE_STEPS[spread] + 2048) >> 12;
    const saturation = (spread * SATURATION_STEPS[value] + 2048) >> 12;
    counts[HUE_BINS[hue < 0 ? hue + 180 : hue] + ((saturation * SATURATIONS) >> 8)]++;
  }
  return Array.from(counts, (count) => Math.sqrt(count / (rgb.length / 3)));
}

/**
 * @param {Colours} colours
 * @param {number[]} palette
 */
export function isStrange(colours, palette) {
  const green = palette.slice(...GREEN_BINS);
  const isNear = (/** @type {number[]} */ typical) => dot(typical, palette) >= colours.least_likeness;
  return dot(green, green) < colours.least_green || !colours.palettes.some(isNear);
}

/**
 * @param {number[]} first
 * @param {number[]} second
 */
function dot(first, second) {
  return sum(first.map((value, index) => value * second[index]));
}
