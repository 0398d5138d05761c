// The history as one ZIP, which `field report` reads as a log and `retrain --add` as a dataset.

import { csv } from "./csv.js";
import { readDiagnoses } from "./database.js";
import { annotations, checkedRegions, isLabelled, photoName } from "./dataset.js";
import { settings } from "./settings.js";
import { finalVerdict } from "./verdict.js";
import { zip } from "./zip.js";

/** @typedef {import("./database.js").Diagnosis} Diagnosis */

const FORMAT_VERSION = 1;
const MOST_PHOTOS = 2000;
const MOST_BYTES = 500e6;
const TABLE_COLUMNS = /** @type {const} */ ([
  "id",
  "time",
  "latitude",
  "longitude",
  "accuracy_m",
  "status",
  "labels",
  "confidence",
  "severity",
  "reason",
  "check",
  "note",
  "model_status",
  "model_labels",
  "model_confidence",
  "photo",
  "bundle",
]);

/**
 * Download as many of these entries as one file holds. Returns the ids of those that went whole, and how many went
 * without their photo.
 * @param {string[]} ids
 * @param {(share: number) => void} onProgress
 */
export async function exportEntries(ids, onProgress) {
  const diagnoses = await Promise.all((await firstPart(ids)).map(withoutLostPictures));
  const now = new Date().toISOString();
  const archive = await zip(contents(diagnoses, now), onProgress);
  download(archive, `leaves-${now.slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}-${settings.phone}.zip`);
  const whole = diagnoses.filter(({ files }) => files.photo.size > 0).map(({ entry }) => entry.id);
  return { whole, lostCount: diagnoses.length - whole.length };
}

/**
 * A browser may lose a stored picture's file, which must not keep all the rest on the phone. A lost photo is empty.
 * @param {Diagnosis} diagnosis
 * @returns {Promise<Diagnosis>}
 */
async function withoutLostPictures(diagnosis) {
  const { photo, marked } = diagnosis.files;
  const readable = { photo: (await ifReadable(photo)) ?? new Blob(), marked: await ifReadable(marked) };
  return { ...diagnosis, files: { ...diagnosis.files, ...readable } };
}

/** @param {Blob | null} picture */
async function ifReadable(picture) {
  try {
    await picture?.slice(-1).arrayBuffer();
    return picture;
  } catch {
    return null;
  }
}

/**
 * One dataset has one kind of annotation, so a file ends where the app was given another kind of model.
 * @param {string[]} ids
 */
async function firstPart(ids) {
  /** @type {Diagnosis[]} */
  const part = [];
  let bytes = 0;
  for (const diagnosis of await readDiagnoses(ids.slice(0, MOST_PHOTOS))) {
    if (bytes >= MOST_BYTES || diagnosis.model.annotation !== (part[0] ?? diagnosis).model.annotation) {
      break;
    }
    part.push(diagnosis);
    bytes += diagnosis.files.photo.size + (diagnosis.files.marked?.size ?? 0);
  }
  return part;
}

/**
 * @param {Diagnosis[]} diagnoses
 * @param {string} now
 */
function contents(diagnoses, now) {
  const observations = diagnoses.map(observationOf);
  const models = Object.fromEntries(diagnoses.map(({ model }) => [model.bundle, model]));
  const history = { format_version: FORMAT_VERSION, exported: now, phone: settings.phone, models, observations };
  const rows = observations.map((row) => TABLE_COLUMNS.map((column) => asCell(row[column])));
  const files = new Map([
    ["edgeplant-history.json", new Blob([JSON.stringify(history)])], // first, where edgeplant looks for it
    ["history.csv", csv([[...TABLE_COLUMNS], ...rows])],
  ]);
  for (const [index, { files: stored }] of diagnoses.entries()) {
    const { photo, picture } = observations[index];
    if (stored.photo.size > 0) {
      files.set(photo, stored.photo);
    }
    if (picture !== photo && stored.marked !== null) {
      files.set(picture, stored.marked);
    }
  }
  const labelled = diagnoses.filter(isLabelled);
  if (labelled.length > 0) {
    const [name, labels] = annotations(labelled);
    files.set(`dataset/${name}`, labels);
  }
  return files;
}

/**
 * A correction takes the place of the model's answer, which is kept beside it.
 * @param {Diagnosis} diagnosis
 */
function observationOf(diagnosis) {
  const { entry, files, model } = diagnosis;
  const verdict = finalVerdict(entry, model);
  const isCorrected = entry.check?.kind === "corrected";
  const regions = isCorrected ? (checkedRegions(diagnosis) ?? []) : files.regions;
  const photo = `${isLabelled(diagnosis) ? "dataset" : "photos"}/${photoName(entry)}`;
  const showsMarks = files.marked !== null && verdict.status === "finding" && !isCorrected;
  return {
    id: entry.id,
    time: new Date(entry.timeMs).toISOString(),
    latitude: entry.place?.latitude ?? null,
    longitude: entry.place?.longitude ?? null,
    accuracy_m: entry.place?.accuracyM ?? null,
    ...verdict,
    boxes: regions
      .filter((region) => region.confidence !== null)
      .map(({ label, confidence, xyxy }) => ({ label, confidence, xyxy })),
    size_wh: entry.sizeWh,
    check: entry.check?.kind ?? null,
    note: entry.check?.note ?? "",
    model_status: entry.verdict.status,
    model_labels: entry.verdict.labels,
    model_confidence: entry.verdict.confidence,
    photo,
    picture: showsMarks ? `marked/${photoName(entry)}` : photo,
    bundle: entry.bundle,
  };
}

/** @param {string[] | string | number | null} value */
function asCell(value) {
  return Array.isArray(value) ? value.join("; ") : value;
}

/**
 * The address is never revoked, since nothing says when the browser has finished with it.
 * @param {Blob} file
 * @param {string} name
 */
function download(file, name) {
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name }).click();
}
