// A photo's way from the camera or the gallery, through the model, into the history and onto the screen.

import { PhotoError } from "../runtime/index.js";
import { config } from "./config.js";
import { addEntry, changeEntries, storageProblem } from "./database.js";
import { button, byId, toast, whileBusy } from "./elements.js";
import { readExif } from "./exif.js";
import { loadModel } from "./model.js";
import { go, goInstead, refresh, whereabouts } from "./navigation.js";
import { picturesOf } from "./pictures.js";
import { currentPlace } from "./place.js";
import { regionsOf } from "./regions.js";
import { randomName, settings } from "./settings.js";
import { verdictOf } from "./verdict.js";
import { number, say } from "./words.js";

/** @import { Diagnosis } from "./database.js" */

// Some phones offer the gallery where the camera was asked for. An older photo was not taken here and now.
const FRESH_MS = 3 * 60_000;

/** @type {{diagnosis: Diagnosis, problem: string} | null} the last that could not be stored, and why not */
let unsaved = null;
let hasAskedToPersist = false;
let isChooserOpen = false;

export function listenForPhotos() {
  for (const id of ["camera", "gallery"]) {
    const input = /** @type {HTMLInputElement} */ (byId(id));
    input.addEventListener("click", () => (isChooserOpen = true));
    input.addEventListener("cancel", () => (isChooserOpen = false));
    input.addEventListener("change", () => {
      isChooserOpen = false;
      const files = Array.from(input.files ?? []);
      input.value = ""; // so that the same photo can be picked again
      return diagnoseAndShow(files, id === "camera");
    });
  }
}

/** Whether a reload would now lose a photo. */
export function isPhotoUnderWay() {
  return isChooserOpen || !byId("busy").hidden;
}

export function takePhotoButton() {
  return button("take_photo", "camera", () => byId("camera").click(), "primary");
}

export function pickPhotos() {
  byId("gallery").click();
}

/** @param {string} id */
export function unsavedDiagnosis(id) {
  return unsaved?.diagnosis.entry.id === id ? unsaved : null;
}

/**
 * One photo leads to its result, and several to the history. They stop at the first that cannot be stored.
 * @param {File[]} files
 * @param {boolean} fromCamera
 */
export function diagnoseAndShow(files, fromCamera) {
  return whileBusy(async (progress) => {
    const ids = [];
    const unreadable = [];
    unsaved = null;
    for (const [index, file] of files.entries()) {
      if (files.length > 1) {
        progress(`${number(index + 1)}/${number(files.length)}`);
      }
      try {
        ids.push(await diagnose(file, fromCamera));
      } catch (error) {
        if (!(error instanceof PhotoError)) {
          throw error;
        }
        unreadable.push(file.name);
      }
      if (unsaved !== null) {
        break;
      }
    }
    if (ids.length > 0) {
      const address = ids.length === 1 || unsaved !== null ? `result/${ids.at(-1)}` : "history";
      await (whereabouts().name === "result" ? goInstead(address) : go(address));
    }
    if (unreadable.length > 0) {
      toast(`${say("bad_photo")} ${unreadable[0]}${unreadable.length > 1 ? ` +${unreadable.length - 1}` : ""}`);
    }
  });
}

/**
 * @param {File} file
 * @param {boolean} fromCamera
 */
async function diagnose(file, fromCamera) {
  const now = Date.now();
  const { model } = config;
  const result = await (await loadModel()).predict(file);
  const exif = await readExif(file);
  const isFresh = fromCamera && now - Math.min(file.lastModified, exif.timeMs ?? now) < FRESH_MS;
  const verdict = verdictOf(result, model);
  const hasMarks = verdict.status !== "unusable" && Boolean(result.boxes?.length || result.severity !== null);
  const { sizeWh, thumbnail, photo, marked } = await picturesOf(file, result, hasMarks);
  /** @type {Diagnosis["entry"]} */
  const entry = {
    id: `${new Date().toISOString().replace(/[-:Z]/g, "").replace(/[T.]/g, "-")}-${randomName()}`,
    timeMs: isFresh ? now : (exif.timeMs ?? now),
    place: settings.keepsPlace ? exif.place : null,
    bundle: model.bundle,
    verdict,
    check: null,
    sizeWh,
    thumbnail,
    exported: 0,
  };
  const files = { photo, marked, regions: hasMarks ? regionsOf(result, sizeWh) : [] };
  try {
    await addEntry(entry, files);
  } catch (error) {
    unsaved = { diagnosis: { entry, files, model }, problem: storageProblem(error) };
    return entry.id;
  }
  askToPersist();
  if (isFresh && settings.keepsPlace) {
    void addPlace(entry.id);
  }
  return entry.id;
}

/** Without this, a phone that runs low on room may clear the history. Some browsers ask their user. */
function askToPersist() {
  if (!hasAskedToPersist) {
    hasAskedToPersist = true;
    void navigator.storage?.persist?.();
  }
}

/**
 * A fix may take half a minute, for which the result does not wait.
 * @param {string} id
 */
async function addPlace(id) {
  const place = await currentPlace();
  if (place !== null) {
    await changeEntries([id], { place });
    if (location.hash === `#result/${id}`) {
      await refresh();
    }
  }
}
