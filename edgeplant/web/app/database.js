// The history, in IndexedDB. Entries are small and apart from their photos, so that a list reads only what it shows.

import { config, storageName } from "./config.js";

/**
 * What a person said of a photo.
 * @typedef {object} Check
 * @property {"confirmed" | "corrected"} kind
 * @property {string[] | null} labels none for a photo with no disease; null for what the model has no class for
 * @property {boolean} marksAreRight
 * @property {string} note
 */

/**
 * @typedef {object} Entry
 * @property {string} id which sorts by when it was diagnosed
 * @property {number} timeMs when the photo was taken
 * @property {import("./place.js").Place | null} place
 * @property {string} bundle the model that diagnosed it
 * @property {import("./verdict.js").Verdict} verdict
 * @property {Check | null} check
 * @property {[number, number]} sizeWh of the stored photo
 * @property {string} thumbnail a data address
 * @property {0 | 1} exported since it was last changed; a number, because IndexedDB cannot index a boolean
 */

/**
 * @typedef {object} Files
 * @property {Blob} photo
 * @property {Blob | null} marked the photo with the model's marks drawn on it
 * @property {import("./regions.js").Region[]} regions
 */

/** @typedef {import("./config.js").Model} Model */
/** @typedef {{entry: Entry, files: Files, model: Model}} Diagnosis */

const VERSION = 1;
/** @type {Promise<IDBDatabase> | null} */
let opening = null;

function open() {
  const request = indexedDB.open(storageName, VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("entries", { keyPath: "id" }).createIndex("exported", "exported");
    request.result.createObjectStore("files");
    request.result.createObjectStore("models", { keyPath: "bundle" });
  };
  return resultOf(request);
}

/**
 * A phone may close the database of a page that is in the background, as while its camera is open, and not say so.
 * @param {Parameters<IDBDatabase["transaction"]>} settings
 */
async function begin(...settings) {
  try {
    opening ??= open();
    return (await opening).transaction(...settings);
  } catch {
    opening = open();
    return (await opening).transaction(...settings);
  }
}

/**
 * @template Value
 * @param {IDBRequest<Value>} request
 * @returns {Promise<Value>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @param {"entries" | "files" | "models"} name */
async function reading(name) {
  return (await begin(name)).objectStore(name);
}

/**
 * Make all of some changes or none, and wait until they are on disk.
 * @param {(stores: Record<"entries" | "files" | "models", IDBObjectStore>) => void} change
 * @returns {Promise<void>}
 */
async function write(change) {
  const transaction = await begin(["entries", "files", "models"], "readwrite", { durability: "strict" });
  change({
    entries: transaction.objectStore("entries"),
    files: transaction.objectStore("files"),
    models: transaction.objectStore("models"),
  });
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve();
    transaction.onabort = () => reject(transaction.error);
  });
}

/**
 * @param {Entry} entry
 * @param {Files} itsFiles
 */
export function addEntry(entry, itsFiles) {
  return write(({ entries, files, models }) => {
    entries.add(entry);
    files.add(itsFiles, entry.id);
    models.put(config.model);
  });
}

/**
 * Change those of the entries that have not been deleted.
 * @param {string[]} ids
 * @param {Partial<Entry>} changes
 */
export function changeEntries(ids, changes) {
  return write(({ entries }) => {
    for (const id of ids) {
      const request = entries.get(id);
      request.onsuccess = () => request.result && entries.put({ ...request.result, exported: 0, ...changes });
    }
  });
}

/** @param {string[]} ids */
export function deleteEntries(ids) {
  return write(({ entries, files }) => {
    for (const id of ids) {
      entries.delete(id);
      files.delete(id);
    }
  });
}

/** @returns {Promise<Record<string, Model>>} every model that has diagnosed a photo, by its bundle */
export async function readModels() {
  const models = await resultOf((await reading("models")).getAll());
  return Object.fromEntries(models.map((model) => [model.bundle, model]));
}

/**
 * Those of the photos that have not been deleted.
 * @param {string[]} ids
 * @returns {Promise<Diagnosis[]>}
 */
export async function readDiagnoses(ids) {
  const transaction = await begin(["entries", "files"]);
  /** @param {string} store */
  const read = (store) => Promise.all(ids.map((id) => resultOf(transaction.objectStore(store).get(id))));
  const [entries, files, models] = await Promise.all([read("entries"), read("files"), readModels()]);
  return entries.flatMap((entry, index) =>
    entry ? [{ entry, files: files[index], model: models[entry.bundle] }] : [],
  );
}

/** @param {string} id */
export async function readDiagnosis(id) {
  return (await readDiagnoses([id])).at(0) ?? null;
}

/**
 * The latest entries, newest first.
 * @param {number} count
 * @param {string} [before] the id of the last one that is known already
 * @returns {Promise<Entry[]>}
 */
export async function latestEntries(count, before) {
  const range = before === undefined ? null : IDBKeyRange.upperBound(before, true);
  const request = (await reading("entries")).openCursor(range, "prev");
  /** @type {Entry[]} */
  const found = [];
  let cursor = await resultOf(request);
  while (cursor !== null && found.push(cursor.value) < count) {
    cursor.continue();
    cursor = await resultOf(request);
  }
  return found;
}

/**
 * The ids of all entries or of some, oldest first.
 * @param {0 | 1} [exported]
 */
export async function entryIds(exported) {
  const entries = await reading("entries");
  const request = exported === undefined ? entries.getAllKeys() : entries.index("exported").getAllKeys(exported);
  return /** @type {string[]} */ (await resultOf(request));
}

/**
 * The key of the words for a write that failed.
 * @param {unknown} error
 */
export function storageProblem(error) {
  return error instanceof DOMException && error.name === "QuotaExceededError" ? "storage_full" : "no_storage";
}
