// `Result` is what a prediction returns, whatever the task. It follows runtime/results.py.

import { leavesOf, pooledSeverity } from "./leaves.js";
import { largestFirst } from "./numbers.js";
import { flawOf, isBlank } from "./quality.js";
import { rasterOf } from "./raster.js";
import { gradeOf, Segments } from "./segments.js";

/** @import { Box } from "./boxes.js" */
/** @import { Leaf } from "./leaves.js" */
/** @import { Severity } from "./manifest.js" */
/** @import { Flaw } from "./quality.js" */
/** @import { Pixels } from "./raster.js" */

/**
 * @typedef {object} BoxDocument
 * @property {string} label
 * @property {number} confidence
 * @property {number[]} xyxy
 * @property {number} [area]
 * @property {number[][][]} [polygons]
 * @property {number} [severity]
 * @property {number} [grade]
 * @property {number[]} [lesions]
 */

/**
 * @typedef {object} ResultDocument A result as `edgeplant predict --json` prints it.
 * @property {string | null} image
 * @property {string | null} label
 * @property {number | null} confidence
 * @property {string[]} labels
 * @property {Flaw} [flaw]
 * @property {boolean} [unsure]
 * @property {Record<string, number>} [probabilities]
 * @property {Record<string, number>} [votes]
 * @property {number | null} [severity]
 * @property {"leaf" | "frame"} [severity_over]
 * @property {number | null} [grade]
 * @property {Record<string, number>} [areas]
 * @property {BoxDocument[]} [boxes]
 */

export class Result {
  /** @type {string | null} The name of the photo's file. */
  image = null;
  /** @type {Pixels | null} The pixels that the model was given. A large JPEG's are fewer than `width` and `height`. */
  pixels = null;
  /** @type {Box[] | null} From a detector, surest first. From a vote, the lesions as the classifier labelled them. */
  boxes = null;
  /** @type {Segments | null} From a segmenter, also one that finds the lesions for a vote. */
  segments = null;
  /** @type {Map<string, number> | null} Each disease's lesions, or their pixels, with the winner first. */
  votes = null;
  /** @type {boolean | null} From a classifier that may abstain. Its `labels` still hold its best guess. */
  unsure = null;
  /** @type {Severity | null} From a model of instances that outlines both leaves and lesions. */
  severityRule = null;
  /** Whether the photo is black or blank. It then has no labels or boxes. */
  unusable = false;
  /** The time that was spent in the engine, as finely as this browser's clock tells. */
  engineMs = 0;
  /** @type {Flaw | null | undefined} Undefined until a photo that is to be checked has been. */
  #flaw = null;
  /** @type {Leaf[] | undefined} */
  #leaves;

  /**
   * @param {string[]} classes
   * @param {Float32Array | Float64Array} probabilities of each class, or of its surest box or pixel
   * @param {string[]} labels exactly one, or all that are found, likeliest or largest first
   * @param {number[]} photoWh of the upright photo
   */
  constructor(classes, probabilities, labels, [width, height]) {
    this.classes = classes;
    this.probabilities = probabilities;
    this.labels = labels;
    this.width = width;
    this.height = height;
  }

  /**
   * A detector's result, whose labels are the classes that have a box.
   * @param {Box[]} boxes
   * @param {string[]} classes
   * @param {number[]} photoWh
   * @param {Severity | null} severityRule
   */
  static ofBoxes(boxes, classes, photoWh, severityRule) {
    const probabilities = new Float32Array(classes.length);
    for (const { classId, confidence } of boxes) {
      probabilities[classId] = Math.max(probabilities[classId], confidence);
    }
    const result = new Result(classes, probabilities, [...new Set(boxes.map((box) => classes[box.classId]))], photoWh);
    result.boxes = boxes;
    result.severityRule = severityRule;
    return result;
  }

  /**
   * A segmenter's result, whose labels are the lesion classes that have a pixel.
   * @param {Segments} segments
   * @param {Float32Array} probabilities
   */
  static ofSegments(segments, probabilities) {
    const { classes, areas, classMap } = segments;
    const present = segments.rule.lesions.filter((classId) => areas[classId] > 0);
    const labels = largestFirst(present, (classId) => areas[classId]).map((classId) => classes[classId]);
    const result = new Result(classes, probabilities, labels, [classMap.width, classMap.height]);
    result.segments = segments;
    return result;
  }

  /** The first label. Null where nothing is found; or else `unusable`, `unsure` or `unclassifiable`. */
  get label() {
    if (this.unusable) {
      return "unusable";
    }
    if (this.unsure) {
      return "unsure";
    }
    if (this.labels.length) {
      return this.labels[0];
    }
    return this.votes ? "unclassifiable" : null;
  }

  /** The probability of the first label, if there is one. It is 0 for an unusable photo. */
  get confidence() {
    if (this.unusable) {
      return 0;
    }
    return this.labels.length ? this.probabilities[this.classes.indexOf(this.labels[0])] : null;
  }

  /** Why the photo should be taken again, or null. It is worked out from `pixels` when it is first asked for. */
  get flaw() {
    if (this.#flaw === undefined) {
      this.#flaw = this.pixels && flawOf(this.pixels);
    }
    return this.#flaw;
  }

  /** From a segmenter, each pixel's class as an index into `segments.classes`. */
  get classMap() {
    return this.segments?.classMap ?? null;
  }

  /** Each leaf with its own severity, from a model of instances that outlines both leaves and lesions. */
  get leaves() {
    this.#leaves ??= this.severityRule && this.boxes ? leavesOf(this.boxes, this.severityRule) : [];
    return this.#leaves;
  }

  /** The share of the leaf, or of all the `leaves`, that is lesion. Null where no leaf is outlined. */
  get severity() {
    if (this.unusable) {
      return null;
    }
    return this.segments ? this.segments.severity : pooledSeverity(this.leaves);
  }

  get grade() {
    const rule = this.segments?.rule ?? this.severityRule;
    const { severity } = this;
    return rule && severity !== null ? gradeOf(rule, severity) : null;
  }

  /** Check the quality of `pixels`. A photo that shows nothing at all loses whatever the model found in it. */
  checkPhoto() {
    this.#flaw = undefined;
    this.unusable = this.pixels !== null && isBlank(rasterOf(this.pixels)) && this.flaw !== null;
    if (this.unusable) {
      this.labels = [];
      this.boxes &&= [];
      this.votes &&= new Map();
      this.segments &&= new Segments(this.segments.classes, [this.width, this.height], this.segments.rule);
    }
  }

  toJSON() {
    const { image, label, confidence, flaw, unsure, votes, segments, boxes } = this;
    /** @type {ResultDocument} */
    const stored = { image, label, confidence, labels: [...this.labels] };
    if (flaw !== null) {
      stored.flaw = flaw;
    }
    if (unsure !== null) {
      stored.unsure = unsure;
    }
    if (!boxes && !segments) {
      stored.probabilities = byName(this.classes, this.probabilities);
    }
    if (votes) {
      stored.votes = Object.fromEntries(votes);
    }
    const rule = segments?.rule ?? this.severityRule;
    if (rule) {
      stored.severity = this.severity;
      stored.severity_over = rule.leaf.length ? "leaf" : "frame";
      stored.grade = this.grade;
    }
    if (segments) {
      stored.areas = byName(segments.classes, segments.areas);
    }
    if (boxes) {
      stored.boxes = boxes.map((box) => boxDocument(box, this.classes));
      for (const { box, severity, grade, lesions } of this.leaves) {
        Object.assign(stored.boxes[box], { severity, grade, lesions });
      }
    }
    return stored;
  }
}

/**
 * @param {string[]} classes
 * @param {ArrayLike<number>} values
 */
function byName(classes, values) {
  return Object.fromEntries(classes.map((name, classId) => [name, values[classId]]));
}

/**
 * @param {Box} box
 * @param {string[]} classes
 * @returns {BoxDocument}
 */
function boxDocument({ xyxy, confidence, classId, mask }, classes) {
  const stored = { label: classes[classId], confidence, xyxy: xyxy.map((value) => Number(value.toFixed(2))) };
  return mask ? { ...stored, area: mask.area, polygons: mask.polygons() } : stored;
}
