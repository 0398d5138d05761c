// A segmenter's answer: a class for every pixel of a photo, and the severity that follows from those.

import { sum } from "./numbers.js";

/** @import { Severity } from "./manifest.js" */

const NO_LEAF = 0.001; // of the frame: a few stray pixels on soil are not a leaf that is all lesion

export class Segments {
  /**
   * It starts with class 0 everywhere.
   * @param {string[]} classes
   * @param {number[]} photoWh
   * @param {Severity} rule
   */
  constructor(classes, [width, height], rule) {
    this.classes = classes;
    this.rule = rule;
    /** Each pixel's class, row by row, at the upright photo's size. */
    this.classMap = { data: new Uint8Array(width * height), width, height };
    /** The number of pixels of each class. */
    this.areas = classes.map((_, classId) => (classId === 0 ? width * height : 0));
  }

  /**
   * Give a class to a stretch of a row that has not been painted yet.
   * @param {number} y
   * @param {number} start
   * @param {number} end
   * @param {number} classId
   */
  paint(y, start, end, classId) {
    if (classId !== 0) {
      const { data, width } = this.classMap;
      data.fill(classId, y * width + start, y * width + end);
      this.areas[classId] += end - start;
      this.areas[0] -= end - start;
    }
  }

  /** @param {number[]} classIds */
  areaOf(classIds) {
    return sum(classIds.map((classId) => this.areas[classId]));
  }

  /** The lesions' share of the leaf, lesions included, or of the frame. Null if there is next to no leaf. */
  get severity() {
    const frame = this.classMap.data.length;
    const lesions = this.areaOf(this.rule.lesions);
    const whole = this.rule.leaf.length ? lesions + this.areaOf(this.rule.leaf) : frame;
    return whole <= NO_LEAF * frame ? null : lesions / whole;
  }
}

/**
 * @param {Severity} rule
 * @param {number} severity
 */
export function gradeOf(rule, severity) {
  return rule.grades.filter((start) => start <= severity).length;
}
