// Reads manifest.json. A setting that this runtime does not know is refused, since ignoring it would change answers.

import { DECODERS } from "./decoders.js";
import { EdgeplantError, messageOf } from "./errors.js";
import { cropsCentre } from "./layout.js";
import { PILLOW_FILTERS } from "./pillow.js";

/**
 * @typedef {object} Preprocess
 * @property {string} resize
 * @property {string} color
 * @property {boolean} antialias
 * @property {number[] | null} tile_wh
 * @property {number} tile_overlap
 * @property {boolean} grey_world
 * @property {boolean} retinex
 * @property {number} clahe
 * @property {boolean} reduced_jpeg
 * @property {number} crop_pct
 * @property {string | null} pillow_filter
 */

/**
 * @typedef {object} Postprocess
 * @property {string} kind
 * @property {number[]} thresholds
 * @property {number | null} confidence
 * @property {number[]} strides
 * @property {number} nms_iou
 * @property {boolean} nms_across_classes
 * @property {boolean} best_class_only
 * @property {Severity | null} severity
 * @property {number} temperature
 * @property {number | null} unsure_below
 * @property {Colours | null} colours
 */

/** @typedef {{lesions: number[], leaf: number[], grades: number[]}} Severity */
/** @typedef {{palettes: number[][], least_likeness: number, least_green: number}} Colours */
/** @typedef {{weight: string, margin: number, min_size: number}} Vote */
/** @typedef {{size_wh: number[], dtype: string, layout: string}} Input */

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {string} engine
 * @property {string} precision
 * @property {string[]} files
 * @property {Input} input
 * @property {Preprocess} preprocess
 * @property {Postprocess} postprocess
 * @property {string[]} classes its own, where they are not the bundle's
 * @property {string} references
 */

/**
 * @typedef {object} Manifest The stored document, with a default for each setting that an older one lacks.
 * @property {number} format_version
 * @property {string} task
 * @property {string[]} classes
 * @property {Model[]} models
 * @property {number[]} photo_size_wh
 * @property {Record<string, string>} hashes
 * @property {Record<string, any>} scores
 * @property {Record<string, any> | null} gate
 * @property {Record<string, any>} provenance
 * @property {Vote | null} vote
 */

export const MANIFEST = "manifest.json";
export const NEWEST_MANIFEST_VERSION = 4;

/** Every key of each section, with its default. One that is `undefined` must be stored. */
export const SETTINGS = {
  input: { size_wh: undefined, dtype: "uint8", layout: "NHWC" },
  preprocess: {
    resize: "stretch",
    color: "rgb",
    antialias: true,
    tile_wh: null,
    tile_overlap: 0.2,
    grey_world: false,
    retinex: false,
    clahe: 0,
    reduced_jpeg: false,
    crop_pct: 1,
    pillow_filter: null,
  },
  postprocess: {
    kind: undefined,
    thresholds: [],
    confidence: null,
    strides: [],
    nms_iou: 0.7,
    nms_across_classes: false,
    best_class_only: false,
    severity: null,
    temperature: 1,
    unsure_below: null,
    colours: null,
  },
  severity: { lesions: undefined, leaf: [], grades: [0.001, 0.05, 0.1, 0.15] },
  colours: { palettes: undefined, least_likeness: undefined, least_green: undefined },
  vote: { weight: "count", margin: 0.25, min_size: 0.025 },
};

/**
 * The values of those settings that are one of a few.
 * @type {Record<string, unknown[]>}
 */
export const CHOICES = {
  dtype: ["uint8", "float32"],
  layout: ["NHWC", "NCHW"],
  resize: ["stretch", "letterbox", "crop"],
  color: ["rgb", "bgr"],
  clahe: [0, 4, 8],
  pillow_filter: [null, ...Object.keys(PILLOW_FILTERS)],
  kind: Object.keys(DECODERS),
  weight: ["count", "area", "evidence"],
};

/**
 * The precisions of each engine that a browser has.
 * @type {Record<string, string[]>}
 */
export const ENGINES = { onnxruntime: ["fp32", "int8"] };

/**
 * @param {Uint8Array} bytes
 * @returns {Manifest}
 */
export function parseManifest(bytes) {
  try {
    return parsed(JSON.parse(new TextDecoder().decode(bytes)));
  } catch (error) {
    if (error instanceof EdgeplantError) {
      throw error;
    }
    const message = `${MANIFEST} cannot be used: ${messageOf(error)}. Export the bundle again.`;
    throw new EdgeplantError(message, { cause: error });
  }
}

/**
 * @param {any} stored
 * @returns {Manifest}
 */
function parsed(stored) {
  const version = stored?.format_version;
  if (!Number.isInteger(version)) {
    throw new EdgeplantError(`${MANIFEST} has no format_version, so edgeplant did not write it.`);
  }
  if (version > NEWEST_MANIFEST_VERSION) {
    throw tooNew(`format version ${version}`);
  }
  demand(stored, ["task", "classes", "models", "photo_size_wh", "hashes"]);
  const vote = stored.vote ? section("vote", stored.vote) : null;
  const needed = vote ? 2 : 1;
  if (stored.models.length !== needed) {
    throw new Error(`it lists ${stored.models.length} models, and needs ${needed}`);
  }
  return { ...stored, models: stored.models.map(parsedModel), vote };
}

/**
 * @param {any} stored
 * @returns {Model}
 */
function parsedModel(stored) {
  demand(stored, ["name", "engine", "precision", "files", "input", "preprocess", "postprocess"]);
  if (!Object.hasOwn(ENGINES, stored.engine) || !ENGINES[stored.engine].includes(stored.precision)) {
    throw new EdgeplantError(
      `A browser cannot run this bundle, whose model is for ${stored.engine} in ${stored.precision}. ` +
        `Export it again with --engine ${Object.keys(ENGINES).join(" or ")}.`,
    );
  }
  if (!stored.files.length) {
    throw new Error(`its model ${stored.name} has no files`);
  }
  const preprocess = section("preprocess", stored.preprocess);
  const postprocess = section("postprocess", stored.postprocess);
  postprocess.severity &&= section("severity", postprocess.severity);
  postprocess.colours &&= section("colours", postprocess.colours);
  checkRanges(preprocess, postprocess);
  const input = section("input", stored.input);
  return { classes: [], references: "references.npz", ...stored, input, preprocess, postprocess };
}

/**
 * @param {keyof typeof SETTINGS} name
 * @param {Record<string, unknown>} stored
 * @returns {any}
 */
function section(name, stored) {
  for (const [key, value] of Object.entries(stored)) {
    if (!Object.hasOwn(SETTINGS[name], key)) {
      throw tooNew(`the setting ${name}.${key}`);
    }
    if (key in CHOICES && !CHOICES[key].includes(value)) {
      throw tooNew(`${JSON.stringify(value)} for ${name}.${key}`);
    }
  }
  const settings = { ...SETTINGS[name], ...stored };
  demand(settings, Object.keys(settings));
  return settings;
}

/**
 * @param {Preprocess} preprocess
 * @param {Postprocess} postprocess
 */
function checkRanges(preprocess, postprocess) {
  const { crop_pct: share, tile_wh: tileWh, tile_overlap: overlap } = preprocess;
  if (!(share > 0 && share <= 1) || (cropsCentre(preprocess) && (tileWh || preprocess.resize === "letterbox"))) {
    throw new Error(`a crop of ${share} must be from 0 to 1, without tiles or padding`);
  }
  if (tileWh && !(Math.min(...tileWh) > 0 && overlap > 0 && overlap < 1)) {
    throw new Error(`tiles of ${tileWh.join("x")} cannot overlap by ${overlap}`);
  }
  if (!(postprocess.temperature > 0)) {
    throw new Error(`the temperature must be above 0, not ${postprocess.temperature}`);
  }
  if (DECODERS[postprocess.kind].givesBoxes && postprocess.confidence === null) {
    throw new Error("its detector has no least confidence");
  }
}

/**
 * @param {Record<string, unknown>} stored
 * @param {string[]} keys
 */
function demand(stored, keys) {
  const missing = keys.find((key) => stored[key] === undefined);
  if (missing) {
    throw new Error(`it lacks ${missing}`);
  }
}

/** @param {string} what */
function tooNew(what) {
  return new EdgeplantError(
    `${MANIFEST} has ${what}, which this JavaScript runtime does not know. ` +
      "Use the runtime of the edgeplant that exported the bundle, or a later one.",
  );
}
