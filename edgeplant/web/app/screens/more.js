// What the model knows, with the advice for each class, and the one setting.

import { config } from "../config.js";
import { choice, element, row } from "../elements.js";
import { icon } from "../icons.js";
import { backButton } from "../navigation.js";
import { chooseToKeepPlace } from "../place.js";
import { settings } from "../settings.js";
import { classPhrase, labelled, say } from "../words.js";
import { unprovenNotice } from "./home.js";

const SHORT_DIGEST = 12; // as a field report gives it

/** @returns {import("../navigation.js").Screen} */
export function moreScreen() {
  const { bundle, diseases, healthy } = config.model;
  const place = choice("checkbox", "keep_place", say("keep_place"), settings.keepsPlace === true);
  place.input.addEventListener("change", () => chooseToKeepPlace(place.input.checked));
  return {
    title: say("more"),
    body: [
      unprovenNotice(),
      element("p", "card line", icon("lock"), say("private")),
      element("h2", "", say("knows")),
      element("div", "", ...[...diseases, ...healthy].map(describe)),
      element("p", "small model", labelled("model", bundle.slice(0, SHORT_DIGEST))),
    ],
    dock: [place.label, row(backButton())],
  };
}

/** @param {string} name */
function describe(name) {
  const { text, advice } = classPhrase(name);
  if (!advice) {
    return element("p", "known", text);
  }
  return element("details", "", element("summary", "", text), element("p", "prose", advice));
}
