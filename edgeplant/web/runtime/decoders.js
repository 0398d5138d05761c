// Decoders turn a model's raw outputs into a Result. Each row has one of the same name in runtime/decode/.

import { EdgeplantError } from "./errors.js";
import { decodeSigmoid, decodeSoftmax } from "./labels.js";
import { decodePixels } from "./pixels.js";
import { decodeRcnn } from "./rcnn.js";
import { overWindows } from "./tiles.js";
import { decodeYolo } from "./yolo.js";

/** @import { Layout, PhotoWindow } from "./layout.js" */
/** @import { Postprocess } from "./manifest.js" */
/** @import { Tensor } from "./npz.js" */
/** @import { Result } from "./result.js" */

/** @typedef {(window: PhotoWindow) => Promise<Tensor[]>} Run Runs the model on one window of the photo. */
/** @typedef {(post: Postprocess, run: Run, classes: string[], layout: Layout) => Promise<Result>} Decode */

/**
 * @typedef {object} Decoder
 * @property {Decode} decode
 * @property {(post: Postprocess, conf: number) => Partial<Postprocess>} [withConf] what a least confidence sets
 * @property {boolean} [givesBoxes]
 * @property {boolean} [rankedRows] the outputs have a row for each box, best first, and their number varies
 * @property {boolean} [suppresses] it drops overlapping boxes itself, by `nms_iou`
 * @property {boolean} [sparseScores] the first output has a score for every place, and nearly all are close to 0
 */

/** @type {Record<string, Decoder>} */
export const DECODERS = {
  softmax: { decode: decodeSoftmax, withConf: (_, conf) => ({ unsure_below: conf }) },
  sigmoid: { decode: decodeSigmoid, withConf: (post, conf) => ({ thresholds: post.thresholds.map(() => conf) }) },
  yolo: {
    decode: overWindows(decodeYolo),
    withConf: (_, conf) => ({ confidence: conf }),
    givesBoxes: true,
    suppresses: true,
    sparseScores: true,
  },
  rcnn: {
    decode: overWindows(decodeRcnn),
    withConf: (_, conf) => ({ confidence: conf }),
    givesBoxes: true,
    rankedRows: true,
  },
  pixels: { decode: decodePixels },
};

/**
 * A decoding with a user's least confidence and overlap limit. One that it has no use for is an error.
 * @param {Postprocess} post
 * @param {{conf?: number, iou?: number}} thresholds
 * @returns {Postprocess}
 */
export function withThresholds(post, { conf, iou }) {
  for (const [name, value] of Object.entries({ conf, iou })) {
    if (value !== undefined && !(value > 0 && value <= 1)) {
      throw new EdgeplantError(`${name} must be above 0 and at most 1, got ${value}.`);
    }
  }
  const { withConf, suppresses } = DECODERS[post.kind];
  if (iou !== undefined) {
    if (!suppresses) {
      throw new EdgeplantError("iou is for a YOLO, whose boxes are thinned out after the model. Leave it out.");
    }
    post = { ...post, nms_iou: iou };
  }
  if (conf === undefined) {
    return post;
  }
  if (!withConf) {
    throw new EdgeplantError("conf does not apply to a segmenter, which takes each pixel's likeliest class.");
  }
  return { ...post, ...withConf(post, conf) };
}
