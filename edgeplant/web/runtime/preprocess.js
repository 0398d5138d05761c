// How a window of a photo becomes a model's input, as in runtime/preprocess.py. The model normalises it itself.

import { clahe, greyWorld, retinex } from "./illumination.js";
import { centreCrop, cropsCentre } from "./layout.js";
import { resizedByPillow } from "./pillow.js";
import { copyInto, newRaster, partOf, swapRedAndBlue } from "./raster.js";
import { resizedByOpenCv } from "./resize.js";

/** @import { PhotoWindow } from "./layout.js" */
/** @import { Preprocess } from "./manifest.js" */
/** @import { Raster } from "./raster.js" */

const PADDING = 114; // the grey around a letterboxed photo

/**
 * One input, as (height, width, 3) bytes. The raster may be smaller than the photo, unless that is cut into tiles.
 * @param {Preprocess} preprocess
 * @param {number[]} inputWh
 * @param {Raster} raster
 * @param {PhotoWindow} window
 */
export function inputOf(preprocess, inputWh, raster, window) {
  const [width, height] = inputWh;
  if (cropsCentre(preprocess)) {
    const { resizedWh, cornerXy } = centreCrop(preprocess, inputWh, [raster.width, raster.height]);
    const [x, y] = cornerXy;
    const middle = partOf(corrected(preprocess, raster, resizedWh), [x, y, x + width, y + height]);
    return copyInto(middle, newRaster(width, height)).data;
  }
  const shown = corrected(preprocess, partOf(raster, window.xyxy), window.sizeWh);
  if (shown.width === width && shown.height === height) {
    return shown.data;
  }
  const input = newRaster(width, height);
  input.data.fill(PADDING);
  copyInto(shown, partOf(input, [...window.cornerXy, width, height]));
  return input.data;
}

/**
 * A resized copy, with its light corrected and its channels in the model's order.
 * @param {Preprocess} preprocess
 * @param {Raster} raster
 * @param {number[]} sizeWh
 */
function corrected(preprocess, raster, [width, height]) {
  const resized = preprocess.pillow_filter
    ? resizedByPillow(raster, width, height, preprocess.pillow_filter)
    : resizedByOpenCv(raster, width, height, preprocess.antialias);
  if (preprocess.grey_world) {
    greyWorld(resized);
  }
  if (preprocess.retinex) {
    retinex(resized);
  }
  if (preprocess.clahe) {
    clahe(resized, preprocess.clahe);
  }
  if (preprocess.color === "bgr") {
    swapRedAndBlue(resized.data, 3);
  }
  return resized;
}
