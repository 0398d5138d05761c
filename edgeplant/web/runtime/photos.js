// Decodes a photo's file to the upright pixels that runtime/photos.py gives. A canvas only copies them.

import { EdgeplantError, messageOf, PhotoError } from "./errors.js";
import { decodeReduced } from "./jpeg.js";
import { withoutMetadata } from "./metadata.js";
import { sum } from "./numbers.js";
import { swapRedAndBlue } from "./raster.js";
import { swapsSides, UprightPixels } from "./upright.js";

/** @import { BareFile } from "./metadata.js" */
/** @typedef {{data: Uint8ClampedArray<ArrayBuffer>, width: number, height: number}} OwnPixels */
/** @typedef {(left: number, top: number, width: number, height: number) => Promise<OwnPixels>} ReadBlock */

const MAX_PIXELS = 200_000_000;
const MAX_FILE_BYTES = 250_000_000;
const CMYK_COMPONENTS = 4;
// A photo is read in blocks, since iOS has no canvas of more than 16 megapixels. Every reduction divides their sides.
const BLOCK_WIDTH = 4096;
const BLOCK_HEIGHT = 256;

/**
 * Unlike `instanceof`, this also knows a file that comes from another frame.
 * @param {any} photo
 * @returns {photo is Blob}
 */
export function isFile(photo) {
  return typeof photo?.arrayBuffer === "function";
}

/** @param {Blob & {name?: string}} file */
export function nameOf(file) {
  return file.name ?? null;
}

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
  if (!isFile(file)) {
    throw new PhotoError("Expected a photo's file, as a Blob or a File.");
  }
  try {
    if (file.size > MAX_FILE_BYTES) {
      throw new Error(`it is over ${MAX_FILE_BYTES / 1e6} MB; choose a photo, or scale it down`);
    }
    return await decoded(withoutMetadata(new Uint8Array(await file.arrayBuffer())), reduction);
  } catch (error) {
    if (error instanceof EdgeplantError) {
      throw error;
    }
    const name = nameOf(file) ?? "The photo";
    throw new PhotoError(`${name} cannot be read: ${messageOf(error)}.`, { cause: error });
  }
}

/**
 * @param {BareFile} file
 * @param {(photoWh: number[]) => number} reduction
 */
async function decoded({ parts, orientation, hasAlpha, jpeg }, reduction) {
  let factor = 1;
  if (jpeg && jpeg.componentCount !== CMYK_COMPONENTS) {
    const photoWh = uprightSize(jpeg, orientation);
    factor = reduction(photoWh);
    const reduced = factor > 1 ? decodeReduced(jpeg, factor) : null;
    if (reduced) {
      const upright = new UprightPixels(reduced.width, reduced.height, orientation);
      upright.place(reduced, 0, 0);
      return { pixels: upright.pixels, photoWh };
    }
  }
  const bitmap = await bitmapOf(parts, hasAlpha);
  try {
    const photoWh = uprightSize(bitmap, orientation);
    const readBlock = hasAlpha && globalThis.VideoFrame ? frameReader(bitmap) : canvasReader(bitmap);
    const upright = new UprightPixels(Math.ceil(bitmap.width / factor), Math.ceil(bitmap.height / factor), orientation);
    for (let top = 0; top < bitmap.height; top += BLOCK_HEIGHT) {
      for (let left = 0; left < bitmap.width; left += BLOCK_WIDTH) {
        const width = Math.min(BLOCK_WIDTH, bitmap.width - left);
        const block = await readBlock(left, top, width, Math.min(BLOCK_HEIGHT, bitmap.height - top));
        upright.place(factor > 1 ? averaged(block, factor) : block, left / factor, top / factor);
      }
    }
    return { pixels: upright.pixels, photoWh };
  } finally {
    bitmap.close();
  }
}

/**
 * @param {{width: number, height: number}} stored
 * @param {number} orientation
 */
function uprightSize({ width, height }, orientation) {
  if (width * height > MAX_PIXELS) {
    throw new Error(`it is over ${MAX_PIXELS / 1e6} megapixels; scale it down or cut it up`);
  }
  return swapsSides(orientation) ? [height, width] : [width, height];
}

/**
 * @param {Uint8Array[]} parts
 * @param {boolean} hasAlpha
 */
async function bitmapOf(parts, hasAlpha) {
  // Firefox tells a Blob's kind from its first part alone.
  const bytes = new Uint8Array(sum(parts.map((part) => part.length)));
  let at = 0;
  for (const part of parts) {
    bytes.set(part, at);
    at += part.length;
  }
  try {
    const premultiplyAlpha = hasAlpha ? "none" : "default";
    return await createImageBitmap(new Blob([bytes]), { colorSpaceConversion: "none", premultiplyAlpha });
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
 * Average squares of pixels, which comes close to libjpeg's smaller scales, for a JPEG that `decodeReduced` leaves.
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
