// A quick check of whether a photo can be judged at all. runtime/quality.py gives the reasons for its thresholds.

import { range, roundEven } from "./numbers.js";
import { greyAt, greyOf, rasterOf } from "./raster.js";
import { bilinear } from "./resize.js";

/** @import { Pixels, Raster } from "./raster.js" */
/** @typedef {"dark" | "glare" | "blurred"} Flaw */

const THUMBNAIL_SIDE = 192;
const LEAST_THUMBNAIL_SIDE = 12;
// Grey levels.
const DARKEST = 40;
const WASHED = 115;
const PALE = 150;
const CLIPPED = 245;
// A sharp photo's strongest edge has this contrast at least, and this share of what it has at a coarser scale.
const LEAST_EDGE = 14;
const LEAST_SHARPNESS = 0.14;
const COARSE_STEP = 4;
// A photo is blank if a grid of its pixels is nearly all dark, or spans no more than this many grey levels.
const GRID = 16;
const FLAT = 20;

/**
 * Say why a photo should be taken again, or return null.
 * @param {Pixels} pixels
 * @returns {Flaw | null}
 */
export function flawOf(pixels) {
  const scale = Math.min(1, THUMBNAIL_SIDE / Math.max(pixels.width, pixels.height));
  const [width, height] = [pixels.width, pixels.height].map((side) =>
    Math.max(LEAST_THUMBNAIL_SIDE, roundEven(side * scale)),
  );
  const margin = Math.floor(height / 10); // at the top and bottom, where cameras print text
  const grey = greyOf(bilinear(rasterOf(pixels), width, height)).subarray(margin * width, (height - margin) * width);
  const shareUpTo = cumulativeShares(grey);
  if (shareUpTo[DARKEST] > 0.99) {
    return "dark";
  }
  const allPale = shareUpTo[PALE] < 0.02 && shareUpTo[CLIPPED] < 0.98;
  const allClipped = shareUpTo[CLIPPED] < 0.05;
  const washedOut = shareUpTo[CLIPPED] < 0.5 && shareUpTo[WASHED] < 0.02;
  if (allPale || allClipped || washedOut) {
    return "glare";
  }
  // Each way, since motion blurs only one.
  return isBlurred(grey, width, 0, 1) || isBlurred(grey, width, 1, 0) ? "blurred" : null;
}

/**
 * Whether a photo seems to show nothing at all, being black or of one tone. It reads a few pixels.
 * @param {Raster} raster
 */
export function isBlank({ data, width, height, channels, stride }) {
  const greens = [];
  for (let y = height >> 3; y < height; y += (height >> 2) + 1) {
    for (let x = width >> 3; x < width; x += (width >> 2) + 1) {
      greens.push(data[y * stride + x * channels + 1]);
    }
  }
  greens.sort((first, second) => first - second);
  if (greens[(greens.length * 3) >> 2] > DARKEST + FLAT && greens[greens.length - 1] - greens[0] > 2 * FLAT) {
    return false; // as these show for most photos
  }
  const [xs, ys] = [width, height].map((side) => range(GRID).map((cell) => Math.floor(((cell + 0.5) * side) / GRID)));
  const levels = Uint8Array.from(ys.flatMap((y) => xs.map((x) => greyAt(data, y * stride + x * channels)))).sort();
  return levels[Math.floor(levels.length * 0.95)] <= DARKEST || levels[levels.length - 1] - levels[0] <= FLAT;
}

/**
 * For each grey level, the share of pixels that are no lighter.
 * @param {Uint8Array} grey
 */
function cumulativeShares(grey) {
  const counts = new Float64Array(256);
  for (let at = 0; at < grey.length; at++) {
    counts[grey[at]]++;
  }
  for (let level = 1; level < counts.length; level++) {
    counts[level] += counts[level - 1];
  }
  return counts.map((count) => count / grey.length);
}

/**
 * @param {Uint8Array} grey
 * @param {number} width
 * @param {number} across 1 to look along the rows, or else 0
 * @param {number} down 1 to look along the columns, or else 0
 */
function isBlurred(grey, width, across, down) {
  const coarse = strongestEdge(grey, width, COARSE_STEP * across, COARSE_STEP * down);
  return strongestEdge(grey, width, across, down) < Math.max(LEAST_EDGE, LEAST_SHARPNESS * coarse);
}

/**
 * The largest second difference between pixels that are this far apart.
 * @param {Uint8Array} grey
 * @param {number} width
 * @param {number} across
 * @param {number} down
 */
function strongestEdge(grey, width, across, down) {
  const apart = down * width + across;
  let strongest = 0;
  for (let y = down; y < grey.length / width - down; y++) {
    for (let at = y * width + across; at < (y + 1) * width - across; at++) {
      const around = roundEven((grey[at - apart] + grey[at + apart]) / 2);
      strongest = Math.max(strongest, Math.abs(grey[at] - around));
    }
  }
  return 2 * strongest;
}
