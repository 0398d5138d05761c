// Decodes a photo's file to the upright pixels that runtime/photos.py gives. A canvas only copies them.

import { EdgeplantError, messageOf, PhotoError } from "./errors.js";
import { withoutMetadata } from "./metadata.js";
import { swapRedAndBlue } from "./raster.js";

/** @typedef {{data: Uint8ClampedArray<ArrayBuffer>, width: number, height: number}} OwnPixels */
/** @typedef {(left: number, top: number, width: number, height: number) => Promise<OwnPixels>} ReadBlock */

const MAX_PIXELS = 200_000_000;
const MAX_FILE_BYTES = 1_000_000_000;
// A photo is read in blocks, since iOS has no canvas of more than 16 megapixels. Every reduction divides their sides.
const BLOCK_WIDTH = 4096;
const BLOCK_HEIGHT = 256;
const OPAQUE = 0xff000000;
// The EXIF orientations that mirror the stored columns, and the stored rows. Those from 5 on then swap the two.
const MIRRORS_COLUMNS = [2, 3, 7, 8];
const MIRRORS_ROWS = [3, 4, 6, 7];

/**
 * Decode a photo to upright, opaque RGBA.
 * @param {Blob} file
 * @param {object} [options]
 * @param {number} [options.minSide] a JPEG shrinks to 1/2, 1/4 or 1/8 if both of its sides stay this long
 */
export async function decodePhoto(file, { minSide = Infinity } = {}) {
  const reduction = (/** @type {number[]} */ photoWh) =>
    [8, 4, 2].find((factor) => factor * minSide <= Math.min(...photoWh)) ?? 1;
  return (await readPhoto(file, reduction)).pixels;
}

/**
 * Decode a photo, and give its own upright size too.
 * @param {Blob} file
 * @param {(photoWh: number[]) => number} reduction by how much a JPEG of that size is to shrink
 */
export async function readPhoto(file, reduction) {
  let bitmap;
  try {
    if (file.size > MAX_FILE_BYTES) {
      throw new Error(`it is over ${MAX_FILE_BYTES / 1e6} MB; choose a photo`);
    }
    const { parts, orientation, isReducible, isOpaque } = withoutMetadata(new Uint8Array(await file.arrayBuffer()));
    bitmap = await bitmapOf(new Blob(parts, { type: file.type }), isOpaque);
    if (bitmap.width * bitmap.height > MAX_PIXELS) {
      throw new Error(`it is over ${MAX_PIXELS / 1e6} megapixels; scale it down or cut it up`);
    }
    const photoWh = orientation < 5 ? [bitmap.width, bitmap.height] : [bitmap.height, bitmap.width];
    const factor = isReducible ? reduction(photoWh) : 1;
    const readBlock = isOpaque || !globalThis.VideoFrame ? canvasReader(bitmap) : frameReader(bitmap);
    return { pixels: await uprightPixels(bitmap, readBlock, orientation, factor), photoWh };
  } catch (error) {
    if (error instanceof EdgeplantError) {
      throw error;
    }
    const name = file instanceof File ? file.name : "The photo";
    throw new PhotoError(`${name} cannot be read: ${messageOf(error)}.`, { cause: error });
  } finally {
    bitmap?.close();
  }
}

/**
 * @param {Blob} file
 * @param {boolean} isOpaque
 */
async function bitmapOf(file, isOpaque) {
  try {
    const premultiplyAlpha = isOpaque ? "default" : "none";
    return await createImageBitmap(file, { colorSpaceConversion: "none", premultiplyAlpha });
  } catch (error) {
    throw new Error("it is damaged, or of a kind that this browser does not open; save it as a JPEG", { cause: error });
  }
}

/**
 * @param {ImageBitmap} bitmap
 * @returns {ReadBlock}
 */
function canvasReader(bitmap) {
  const canvas = new OffscreenCanvas(Math.min(bitmap.width, BLOCK_WIDTH), Math.min(bitmap.height, BLOCK_HEIGHT));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (!context) {
    throw new Error("the browser has no memory left for it; close some tabs");
  }
  checkReadsTruly(context);
  context.globalCompositeOperation = "copy";
  return async (left, top, width, height) => {
    context.drawImage(bitmap, left, top, width, height, 0, 0, width, height);
    return context.getImageData(0, 0, width, height);
  };
}

/**
 * A browser that resists fingerprinting gives noise for whatever a canvas holds, which would be diagnosed.
 * @param {OffscreenCanvasRenderingContext2D} context
 */
function checkReadsTruly(context) {
  const colour = [40, 160, 90];
  context.fillStyle = `rgb(${colour.join(" ")})`;
  context.fillRect(0, 0, 1, 1);
  const { data } = context.getImageData(0, 0, 1, 1);
  if (colour.some((level, channel) => Math.abs(data[channel] - level) > 4)) {
    throw new EdgeplantError(
      "This browser hides pictures from pages, to resist fingerprinting. Allow this page to read canvas data.",
    );
  }
}

/**
 * Python drops alpha and keeps the colours beneath it. A canvas loses those, and a video frame does not.
 * @param {ImageBitmap} bitmap
 * @returns {ReadBlock}
 */
function frameReader(bitmap) {
  return async (x, y, width, height) => {
    const frame = new VideoFrame(bitmap, { timestamp: 0 });
    try {
      if (!frame.format || !["RGBA", "RGBX", "BGRA", "BGRX"].includes(frame.format)) {
        return await canvasReader(bitmap)(x, y, width, height);
      }
      const data = new Uint8ClampedArray(width * height * 4);
      await frame.copyTo(data, { rect: { x, y, width, height } });
      if (frame.format.startsWith("BGR")) {
        swapRedAndBlue(data, 4);
      }
      return { data, width, height };
    } finally {
      frame.close();
    }
  };
}

/**
 * @param {{width: number, height: number}} stored
 * @param {ReadBlock} readBlock
 * @param {number} orientation
 * @param {number} factor
 * @returns {Promise<OwnPixels>}
 */
async function uprightPixels(stored, readBlock, orientation, factor) {
  const columns = Math.ceil(stored.width / factor);
  const rows = Math.ceil(stored.height / factor);
  const swapsSides = orientation >= 5;
  // Where the first stored pixel goes, and how far from it the next in its row and the next in its column.
  let origin = 0;
  let across = swapsSides ? rows : 1;
  let down = swapsSides ? 1 : columns;
  if (MIRRORS_COLUMNS.includes(orientation)) {
    origin += (columns - 1) * across;
    across = -across;
  }
  if (MIRRORS_ROWS.includes(orientation)) {
    origin += (rows - 1) * down;
    down = -down;
  }
  const upright = new Int32Array(columns * rows);
  for (let top = 0; top < stored.height; top += BLOCK_HEIGHT) {
    for (let left = 0; left < stored.width; left += BLOCK_WIDTH) {
      const width = Math.min(BLOCK_WIDTH, stored.width - left);
      const block = await readBlock(left, top, width, Math.min(BLOCK_HEIGHT, stored.height - top));
      const start = origin + (left / factor) * across + (top / factor) * down;
      place(factor > 1 ? averaged(block, factor) : block, upright, start, across, down);
    }
  }
  const [width, height] = swapsSides ? [rows, columns] : [columns, rows];
  return { data: new Uint8ClampedArray(upright.buffer), width, height };
}

/**
 * @param {OwnPixels} block
 * @param {Int32Array} upright
 * @param {number} start
 * @param {number} across
 * @param {number} down
 */
function place({ data, width, height }, upright, start, across, down) {
  const words = new Int32Array(data.buffer);
  for (let y = 0; y < height; y++) {
    for (let x = 0, to = start + y * down; x < width; x++, to += across) {
      upright[to] = words[y * width + x] | OPAQUE;
    }
  }
}

/**
 * Average squares of pixels. libjpeg's smaller scales do the same, though before rounding and before colours are mixed.
 * @param {OwnPixels} block
 * @param {number} factor
 * @returns {OwnPixels}
 */
function averaged(block, factor) {
  const width = Math.ceil(block.width / factor);
  const height = Math.ceil(block.height / factor);
  const source = block.data;
  const data = new Uint8ClampedArray(width * height * 4);
  for (let y = 0; y < height; y++) {
    const rows = Math.min(factor, block.height - y * factor);
    for (let x = 0; x < width; x++) {
      const columns = Math.min(factor, block.width - x * factor);
      let red = 0;
      let green = 0;
      let blue = 0;
      for (let row = 0; row < rows; row++) {
        const start = 4 * ((y * factor + row) * block.width + x * factor);
        for (let at = start; at < start + 4 * columns; at += 4) {
          red += source[at];
          green += source[at + 1];
          blue += source[at + 2];
        }
      }
      const to = 4 * (y * width + x);
      data[to] = red / (rows * columns);
      data[to + 1] = green / (rows * columns);
      data[to + 2] = blue / (rows * columns);
    }
  }
  return { data, width, height };
}
