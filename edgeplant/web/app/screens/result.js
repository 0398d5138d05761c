// One photo's diagnosis, and the question whether it is right.

import { answerPanel, headline, phrasesOf } from "../answers.js";
import { changeEntries, deleteEntries, readDiagnosis, storageProblem } from "../database.js";
import { marksRegions } from "../dataset.js";
import { button, confirmDeletion, element, figure, row, toast } from "../elements.js";
import { icon } from "../icons.js";
import { backButton, go, goBack, refresh } from "../navigation.js";
import { takePhotoButton, unsavedDiagnosis } from "../photos.js";
import { finalVerdict } from "../verdict.js";
import { classPhrase, labelled, moment, number, percent, say } from "../words.js";
import { unprovenNotice } from "./home.js";

/** @typedef {import("../database.js").Diagnosis} Diagnosis */
/** @typedef {import("../verdict.js").Verdict} Verdict */

/**
 * @param {string} id
 * @returns {Promise<import("../navigation.js").Screen | null>}
 */
export async function resultScreen(id) {
  const unsaved = unsavedDiagnosis(id);
  const diagnosis = unsaved?.diagnosis ?? (await readDiagnosis(id).catch(() => null));
  if (diagnosis === null) {
    return null;
  }
  const { entry, files, model } = diagnosis;
  const verdict = finalVerdict(entry, model);
  const isCorrected = entry.check?.kind === "corrected";
  const picture = pictureOf(files, !isCorrected);
  const severity = severityCard(verdict, model);
  const advice = adviceCards(verdict);
  return {
    title: say("result"),
    body: [
      unsaved && element("p", "notice", say(unsaved.problem)),
      answerPanel(verdict, entry.check && say(entry.check.kind)),
      unprovenNotice(),
      ...(verdict.status === "unusable" ? [...advice, picture.frame] : [picture.frame, severity, ...advice]),
      !isCorrected && countsCard(diagnosis),
      isCorrected && element("p", "", labelled("app_said", headline(entry.verdict))),
      entry.check?.note ? element("p", "prose", labelled("note", entry.check.note)) : null,
      element("p", "line small", icon("history"), moment(entry.timeMs)),
      element("p", "line small place", icon("place"), placeInWords(entry.place)),
      !unsaved && button("delete", "bin", () => deleteOne(id), "danger"),
    ],
    dock: [...(unsaved ? [] : question(diagnosis)), row(backButton(), takePhotoButton())],
    leave: picture.release,
  };
}

/**
 * The photo, which a tap enlarges, and where it has marks, a switch for them.
 * @param {import("../database.js").Files} files
 * @param {boolean} showsMarks
 */
export function pictureOf(files, showsMarks) {
  const plain = URL.createObjectURL(files.photo);
  const marked = files.marked === null ? plain : URL.createObjectURL(files.marked);
  const image = Object.assign(element("img", "photo"), { alt: "" });
  image.addEventListener("click", () => image.classList.toggle("enlarged"));
  const marksSwitch = element("button", "", icon("eye"));
  marksSwitch.setAttribute("aria-label", say("show_marks"));
  /** @param {boolean} isOn */
  const setMarks = (isOn) => {
    marksSwitch.setAttribute("aria-pressed", String(isOn));
    image.src = isOn ? marked : plain;
  };
  marksSwitch.addEventListener("click", () => setMarks(image.src === plain));
  setMarks(showsMarks);
  return {
    frame: element("figure", "", image, files.marked && marksSwitch),
    release: () => [plain, marked].forEach((address) => URL.revokeObjectURL(address)),
  };
}

/**
 * @param {string} id
 * @param {import("../database.js").Check} check
 */
export async function saveCheck(id, check) {
  try {
    await changeEntries([id], { check });
    return true;
  } catch (error) {
    toast(say(storageProblem(error)));
    return false;
  }
}

/** @param {Diagnosis} diagnosis */
function question({ entry, files, model }) {
  const { status, labels, reason } = entry.verdict;
  const correct = () => go(`correct/${entry.id}`);
  if (entry.check !== null) {
    return [button("change", "pencil", correct)];
  }
  if (reason === "dark") {
    return []; // nobody can tell
  }
  const namesNoClass = model.annotation === "label" && labels.length === 0;
  if (status === "unsure" || reason !== null || namesNoClass) {
    return [button("what_is_it", "pencil", correct)];
  }
  const hasMarks = marksRegions(model) && files.regions.length > 0;
  const confirm = async () => {
    await saveCheck(entry.id, { kind: "confirmed", labels, marksAreRight: hasMarks, note: "" });
    await refresh();
  };
  return [
    element("p", "", say(hasMarks ? "are_marks_right" : "is_right")),
    row(button("wrong", "cross", correct), button("right", "tick", confirm)),
  ];
}

/**
 * @param {Verdict} verdict
 * @param {import("../config.js").Model} model
 */
function severityCard({ severity, grade }, model) {
  if (severity === null || grade === null) {
    return null;
  }
  const steps = Array.from({ length: model.highest_grade }, (_, step) => element("i", step < grade ? "reached" : ""));
  return element(
    "section",
    "card severity",
    figure(`severity_${model.severity_over}`, percent(severity, 1)),
    element("div", "grades", ...steps),
    element("p", "small", labelled("grade", `${number(grade)}/${number(model.highest_grade)}`)),
  );
}

/** @param {Verdict} verdict */
function adviceCards(verdict) {
  const phrases = phrasesOf(verdict);
  return phrases
    .filter((phrase) => phrase.advice)
    .map(({ text, advice }) => {
      const title = phrases.length > 1 ? labelled("advice", text) : say("advice");
      return element("section", "card advice", element("h2", "", title), element("p", "prose", advice));
    });
}

/**
 * How many boxes each class has.
 * @param {Diagnosis} diagnosis
 */
function countsCard({ files, model }) {
  const counts = new Map();
  for (const { label, confidence } of files.regions) {
    if (confidence !== null && !model.leaves.includes(label)) {
      counts.set(label, (counts.get(label) ?? 0) + 1);
    }
  }
  const lines = [...counts].map(([label, count]) =>
    element("p", "figure", classPhrase(label).text, element("b", "", `× ${number(count)}`)),
  );
  return lines.length > 0 && element("section", "card counts", ...lines);
}

/** @param {import("../place.js").Place | null} place */
function placeInWords(place) {
  if (place === null) {
    return say("no_place");
  }
  const accuracy = place.accuracyM === null ? "" : ` ± ${Math.round(place.accuracyM)} m`;
  return `${place.latitude.toFixed(5)}, ${place.longitude.toFixed(5)}${accuracy}`;
}

/** @param {string} id */
async function deleteOne(id) {
  if (await confirmDeletion("delete")) {
    await deleteEntries([id]);
    await goBack();
  }
}
