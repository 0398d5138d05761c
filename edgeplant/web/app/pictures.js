// The pictures that the history keeps of a photo. Drawn anew, they hold none of its metadata.

import { decodePhoto, drawOverlay } from "../runtime/index.js";
import { config } from "./config.js";
import { classPhrase, inOwnDirection } from "./words.js";

/** @import { Result } from "../runtime/index.js" */
/** @import { Pixels } from "../runtime/raster.js" */

const PHOTO_QUALITY = 0.92;
const MARKED_SIDE = 960;
const MARKED_QUALITY = 0.8;
const THUMBNAIL_SIDE = 120;
const THUMBNAIL_QUALITY = 0.7;

/**
 * @param {Blob} file
 * @param {Result} result
 * @param {boolean} withMarks
 */
export async function picturesOf(file, result, withMarks) {
  const scale = Math.min(1, config.photo_side / Math.max(result.width, result.height));
  const [width, height] = [result.width, result.height].map((side) => Math.max(1, Math.round(side * scale)));
  let { pixels } = result;
  if (pixels === null || pixels.width < width) {
    pixels = await decodePhoto(file, { minSide: Math.min(width, height) });
  }
  const data = /** @type {Uint8ClampedArray<ArrayBuffer>} */ (pixels.data);
  const bitmap = await createImageBitmap(new ImageData(data, pixels.width, pixels.height));
  const photo = drawn(bitmap, width, height);
  bitmap.close();
  return {
    sizeWh: /** @type {[number, number]} */ ([width, height]),
    thumbnail: thumbnailOf(photo),
    photo: await jpegOf(photo),
    marked: withMarks ? await jpegOf(withMarksOf(result, pixels), MARKED_QUALITY) : null,
  };
}

/**
 * @param {Result} result
 * @param {Pixels} pixels
 */
export function withMarksOf(result, pixels, canvas = document.createElement("canvas"), longest = MARKED_SIDE) {
  const names = Object.fromEntries(result.classes.map((name) => [name, inOwnDirection(classPhrase(name).text)]));
  drawOverlay(canvas, pixels, result, { names, longest });
  return canvas;
}

/**
 * @param {CanvasImageSource} source
 * @param {number} width
 * @param {number} height
 */
export function drawn(source, width, height, canvas = document.createElement("canvas")) {
  Object.assign(canvas, { width, height });
  contextOf(canvas).drawImage(source, 0, 0, width, height);
  return canvas;
}

/** @param {HTMLCanvasElement} canvas */
export function contextOf(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { willReadFrequently: true }));
  context.imageSmoothingQuality = "high";
  return context;
}

/**
 * The canvas is emptied, since iOS frees its memory late and allows little.
 * @param {HTMLCanvasElement} canvas
 */
export async function jpegOf(canvas, quality = PHOTO_QUALITY) {
  /** @type {Blob | null} */
  const jpeg = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", quality));
  canvas.width = 0;
  if (jpeg === null) {
    throw new Error("The browser has no memory left for the photo.");
  }
  return jpeg;
}

/**
 * The middle square, as a data address.
 * @param {HTMLCanvasElement} photo
 */
function thumbnailOf(photo) {
  const canvas = Object.assign(document.createElement("canvas"), { width: THUMBNAIL_SIDE, height: THUMBNAIL_SIDE });
  const side = Math.min(photo.width, photo.height);
  const [left, top] = [(photo.width - side) / 2, (photo.height - side) / 2];
  contextOf(canvas).drawImage(photo, left, top, side, side, 0, 0, THUMBNAIL_SIDE, THUMBNAIL_SIDE);
  return canvas.toDataURL("image/jpeg", THUMBNAIL_QUALITY);
}
