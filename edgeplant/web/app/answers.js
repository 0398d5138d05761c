// A verdict in words and signs.

import { config } from "./config.js";
import { element } from "./elements.js";
import { icon } from "./icons.js";
import { classPhrase, labelled, percent } from "./words.js";

/** @typedef {import("./verdict.js").Verdict} Verdict */

const MOST_CONFIDENCE = 0.99; // that is shown, since no model is ever certain
const LONG_HEADLINE = 28; // characters

/**
 * What is said of a verdict: a phrase for each of its classes, or one of the app's own.
 * @param {Verdict} verdict
 */
export function phrasesOf({ status, labels, reason }) {
  if (labels.length > 0 && (status === "finding" || status === "healthy")) {
    return labels.map(classPhrase);
  }
  return [config.words.app[reason ?? status]];
}

/** @param {Verdict} verdict */
export function headline(verdict) {
  return listed(phrasesOf(verdict));
}

/**
 * The large coloured panel.
 * @param {Verdict} verdict
 * @param {import("./elements.js").Child[]} remarks
 */
export function answerPanel(verdict, ...remarks) {
  const text = headline(verdict);
  const heading = element("h2", text.length > LONG_HEADLINE ? "long" : "", text);
  const lines = [sureness(verdict), ...remarks].map((line) => line && element("p", "", line));
  return element("section", `answer ${verdict.status}`, icon(verdict.status), element("div", "", heading, ...lines));
}

/** @param {Verdict} verdict */
function sureness({ status, labels, confidence }) {
  if (status === "unsure") {
    return labels.length > 0 && labelled("perhaps", listed(labels.map(classPhrase)));
  }
  return confidence !== null && labelled("confidence", percent(Math.min(confidence, MOST_CONFIDENCE)));
}

/** @param {import("./config.js").Phrase[]} phrases */
function listed(phrases) {
  return phrases.map((phrase) => phrase.text).join(" + ");
}
