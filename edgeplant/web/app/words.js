// The app's words, and numbers and dates in the same language.

import { config } from "./config.js";

const classPhrases = new Map(config.words.classes);
const language = config.words.app.language.text;
// English has many ways to write a date, and the phone knows which is its owner's.
const locale = language === "en" && navigator.language.startsWith("en-") ? navigator.languages : language;
const dates = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "short" });

/** @param {string} key */
export function say(key) {
  return config.words.app[key].text;
}

/**
 * A class of an earlier model keeps its own name.
 * @param {string} name
 * @returns {import("./config.js").Phrase}
 */
export function classPhrase(name) {
  return classPhrases.get(name) ?? { text: name, advice: "" };
}

/**
 * Such as "Perhaps: rust". Each half keeps its own direction, since only one may have been translated.
 * @param {string} key
 * @param {string} value
 */
export function labelled(key, value) {
  return `${inOwnDirection(say(key))}: ${inOwnDirection(value)}`;
}

/** @param {string} text which is to be joined to other text, or to a number */
export function inOwnDirection(text) {
  return `\u2068${text}\u2069`;
}

/**
 * @param {number} share
 * @param {number} decimals
 */
export function percent(share, decimals = 0) {
  return share.toLocaleString(locale, { style: "percent", maximumFractionDigits: decimals });
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString(locale);
}

/** @param {number} bytes */
export function megabytes(bytes) {
  return (bytes / 1e6).toLocaleString(locale, { style: "unit", unit: "megabyte", maximumFractionDigits: 0 });
}

/** @param {number} timeMs since 1970 */
export function moment(timeMs) {
  return dates.format(timeMs);
}
