// From the model's result to what the user is told. The rules are those of field/judging.py.

/** @import { Result } from "../runtime/index.js" */
/** @import { Model } from "./config.js" */

/**
 * @typedef {object} Verdict
 * @property {"finding" | "healthy" | "nothing" | "unsure" | "unusable"} status
 * @property {string[]} labels of an unsure one, the best guess
 * @property {number | null} confidence
 * @property {number | null} severity
 * @property {number | null} grade
 * @property {"dark" | "glare" | "blurred" | "no_leaf" | "other" | null} reason
 */

const BARE = { labels: [], confidence: null, severity: null, grade: null, reason: null };

/**
 * @param {Result} result
 * @param {Model} model
 * @returns {Verdict}
 */
export function verdictOf(result, model) {
  if (result.flaw !== null) {
    return { ...BARE, status: "unusable", reason: result.flaw };
  }
  const verdict = diagnosisOf(result, model);
  const isTooLow = verdict.confidence !== null && verdict.confidence < model.min_confidence - 1e-9;
  // A segmenter's confidence is that of its surest pixel, which would make every answer look certain.
  const confidence = result.segments && !result.votes ? null : verdict.confidence;
  return { ...verdict, confidence, status: isTooLow ? "unsure" : verdict.status };
}

/**
 * The verdict with a person's correction, if there is one. A severity holds only while its lesions do.
 * @param {import("./database.js").Entry} entry
 * @param {Model} model
 * @returns {Verdict}
 */
export function finalVerdict({ verdict, check }, model) {
  if (check?.kind !== "corrected") {
    return verdict;
  }
  if (check.labels === null) {
    return { ...BARE, status: "unsure", reason: "other" };
  }
  const diseases = check.labels.filter((name) => model.diseases.includes(name));
  if (diseases.length === 0) {
    return { ...BARE, status: check.labels.length ? statusOf(check.labels, model) : "healthy", labels: check.labels };
  }
  const { severity, grade } = check.marksAreRight ? verdict : BARE;
  return { ...BARE, status: "finding", labels: diseases, severity, grade };
}

/**
 * The diagnosis, however low its confidence.
 * @param {Result} result
 * @param {Model} model
 * @returns {Verdict}
 */
function diagnosisOf(result, model) {
  const measured = { ...BARE, severity: result.severity, grade: result.grade };
  /** @param {string} name */
  const confidenceOf = (name) => result.probabilities[result.classes.indexOf(name)];
  // A classifier abstains in spite of a high confidence where the photo shows no leaf.
  const abstains = result.unsure && confidenceOf(result.labels[0]) >= model.min_confidence;
  if (abstains || (result.votes && result.labels.length === 0)) {
    return { ...measured, status: "unsure" };
  }
  if (result.segments && !result.votes) {
    if (result.severity === null) {
      return { ...BARE, status: "nothing", reason: "no_leaf" };
    }
    if (result.grade === 0 || result.labels.length === 0) {
      return { ...measured, status: model.leaves.length ? "healthy" : "nothing" }; // a few stray pixels are grade 0
    }
  }
  if (result.labels.length === 0) {
    const confidence = result.boxes ? null : 1 - Math.max(...result.probabilities);
    return { ...BARE, status: "nothing", confidence, reason: result.boxes && model.leaves.length ? "no_leaf" : null };
  }
  // Any disease outranks a healthy neighbour, and a sure label an unsure one.
  const diseases = result.labels.filter((name) => model.diseases.includes(name));
  const candidates = diseases.length ? diseases : result.labels.filter((name) => model.healthy.includes(name));
  const sure = candidates.filter((name) => confidenceOf(name) >= model.min_confidence);
  const labels = sure.length ? sure : candidates.slice(0, 1);
  const confidence = labels.length ? Math.min(1, Math.max(...labels.map(confidenceOf))) : null;
  return { ...measured, status: statusOf(labels, model), labels, confidence };
}

/**
 * A label that only says `leaf` is neither diseased nor healthy.
 * @param {string[]} labels
 * @param {Model} model
 */
function statusOf(labels, model) {
  if (labels.some((name) => model.diseases.includes(name))) {
    return "finding";
  }
  return labels.some((name) => model.healthy.includes(name)) ? "healthy" : "nothing";
}
