// Where a photo lies in a model's inputs, as runtime/preprocess.py works it out.

import { PhotoError } from "./errors.js";
import { clamp, range, roundEven } from "./numbers.js";

/** @import { Preprocess } from "./manifest.js" */
/** @typedef {{inputWh: number[], photoWh: number[], windows: PhotoWindow[]}} Layout */

const MAX_TILES = 4096; // for one photo
// A JPEG is decoded smaller only as far as leaves this shorter side, and this many times what the input shows.
const MIN_DECODED_SIDE = 720;
const OVERSAMPLING = 1.5;

/** The part of a photo that one input shows, and where in the input it lies. */
export class PhotoWindow {
  /**
   * @param {number[]} xyxy in the photo
   * @param {number[]} cornerXy in the input
   * @param {number[]} sizeWh in the input
   */
  constructor(xyxy, cornerXy, sizeWh) {
    this.xyxy = xyxy;
    this.cornerXy = cornerXy;
    this.sizeWh = sizeWh;
    /** The input's pixels for each of the photo's, across and down. */
    this.scale = [sizeWh[0] / (xyxy[2] - xyxy[0]), sizeWh[1] / (xyxy[3] - xyxy[1])];
  }

  /** @param {number[]} xyxy in the photo's pixels */
  toInput(xyxy) {
    return xyxy.map((value, side) => (value - this.xyxy[side % 2]) * this.scale[side % 2] + this.cornerXy[side % 2]);
  }

  /** @param {number[]} xyxy in the input's pixels. It may reach outside the window. */
  toPhoto(xyxy) {
    return xyxy.map((value, side) => (value - this.cornerXy[side % 2]) / this.scale[side % 2] + this.xyxy[side % 2]);
  }

  /** @param {number[]} xyxy in the photo's pixels */
  clip(xyxy) {
    return xyxy.map((value, side) => clamp(value, this.xyxy[side % 2], this.xyxy[2 + (side % 2)]));
  }
}

/**
 * Whether the input may leave out the photo's edges.
 * @param {Preprocess} preprocess
 */
export function cropsCentre(preprocess) {
  return preprocess.resize === "crop" || preprocess.crop_pct < 1;
}

/**
 * The size that a photo is resized to, and the input's corner in that. Both are rounded as torchvision's.
 * @param {Preprocess} preprocess
 * @param {number[]} inputWh
 * @param {number[]} photoWh
 */
export function centreCrop(preprocess, inputWh, [photoWidth, photoHeight]) {
  let [width, height] = inputWh.map((side) => Math.floor(side / preprocess.crop_pct));
  if (preprocess.resize === "crop") {
    if (photoWidth * height > photoHeight * width) {
      width = Math.floor((height * photoWidth) / photoHeight);
    } else {
      height = Math.floor((width * photoHeight) / photoWidth);
    }
  }
  const resizedWh = [width, height];
  return { resizedWh, cornerXy: resizedWh.map((side, axis) => roundEven((side - inputWh[axis]) / 2)) };
}

/**
 * @param {Preprocess} preprocess
 * @param {number[]} inputWh
 * @param {number[]} photoWh
 * @returns {Layout}
 */
export function layoutOf(preprocess, inputWh, photoWh) {
  if (cropsCentre(preprocess)) {
    return { inputWh, photoWh, windows: [croppedWindow(preprocess, inputWh, photoWh)] };
  }
  const tileWh = preprocess.tile_wh ?? photoWh;
  const [width, height] = tileWh.map((side, axis) => Math.min(side, photoWh[axis]));
  const lefts = tileStarts(photoWh[0], width, preprocess.tile_overlap);
  const tops = tileStarts(photoWh[1], height, preprocess.tile_overlap);
  if (lefts.length * tops.length > MAX_TILES) {
    throw new PhotoError(
      `A photo of ${photoWh.join("x")} would be cut into ${lefts.length * tops.length} tiles, and the limit is ` +
        `${MAX_TILES}. Take a smaller photo, or train with a larger --tile.`,
    );
  }
  let sizeWh = inputWh;
  if (preprocess.resize === "letterbox") {
    const scale = Math.min(inputWh[0] / tileWh[0], inputWh[1] / tileWh[1]);
    sizeWh = [width, height].map((side) => Math.max(1, roundEven(side * scale)));
  }
  const cornerXy = inputWh.map((side, axis) => Math.floor((side - sizeWh[axis]) / 2));
  const windows = tops.flatMap((y) =>
    lefts.map((x) => new PhotoWindow([x, y, x + width, y + height], cornerXy, sizeWh)),
  );
  return { inputWh, photoWh, windows };
}

/**
 * By how much a JPEG of this size shrinks as it is decoded. Tiles are cut from a whole decode.
 * @param {Preprocess} preprocess
 * @param {number[]} inputWh
 * @param {number[]} photoWh
 */
export function reductionOf(preprocess, inputWh, photoWh) {
  if (!preprocess.reduced_jpeg || preprocess.tile_wh) {
    return 1;
  }
  const [width, height] = cropsCentre(preprocess)
    ? centreCrop(preprocess, inputWh, photoWh).resizedWh
    : layoutOf(preprocess, inputWh, photoWh).windows[0].sizeWh;
  const most = Math.min(
    Math.min(...photoWh) / MIN_DECODED_SIDE,
    photoWh[0] / width / OVERSAMPLING,
    photoWh[1] / height / OVERSAMPLING,
  );
  return [8, 4, 2].find((factor) => factor <= most) ?? 1;
}

/**
 * @param {Preprocess} preprocess
 * @param {number[]} inputWh
 * @param {number[]} photoWh
 */
function croppedWindow(preprocess, inputWh, photoWh) {
  const { resizedWh, cornerXy } = centreCrop(preprocess, inputWh, photoWh);
  const scale = photoWh.map((side, axis) => side / resizedWh[axis]);
  const start = cornerXy.map((corner, axis) => Math.floor(corner * scale[axis]));
  const end = cornerXy.map((corner, axis) =>
    Math.min(Math.ceil((corner + inputWh[axis]) * scale[axis]), photoWh[axis]),
  );
  return new PhotoWindow([...start, ...end], [0, 0], inputWh);
}

/**
 * Where the tiles start along one side, evenly spaced from one edge to the other.
 * @param {number} side
 * @param {number} tile
 * @param {number} overlap
 */
function tileStarts(side, tile, overlap) {
  const steps = Math.ceil((side - tile) / Math.max(1, Math.floor(tile * (1 - overlap))));
  return range(steps + 1).map((step) => Math.floor((step * (side - tile)) / Math.max(1, steps)));
}
