// The jobs that the host gives out, as the worker does them.

import { messageOf } from "../runtime/errors.js";
import { decodePhoto, loadBundle, PhotoError } from "../runtime/index.js";
import { packResult } from "./results.js";
import { timeInTurns } from "./timing.js";

/** @import { Bundle } from "../runtime/index.js" */

/**
 * @typedef {object} Job Files are named by their addresses below the token.
 * @property {number} number
 * @property {"time" | "score"} kind
 * @property {{folder: string, frame?: string}[]} bundles one, to score
 * @property {number} threads
 * @property {boolean} check whether the references are replayed
 * @property {number} [seconds] to time each bundle for
 * @property {string} [photo] to score; without one, the bundle is only loaded
 * @property {number | null} [conf] the least confidence of a box that is scored
 */

/** @typedef {{done?: number, answer?: object}} News Any is a sign of life. `done` comes only while it is timing. */
/** @typedef {(news: News) => void} Tell */

const ENGINE_FILES = ["engine/ort-wasm-simd-threaded.wasm", "engine/ort-wasm-simd-threaded.mjs"];
const NO_BACKEND = "no available backend found"; // onnxruntime-web's words when its WebAssembly does not start

/** A file did not arrive, which is no fault of the model's. */
class NetworkError extends Error {}

/** @type {{folder: string, bundle: Bundle} | null} The bundle that is being scored. */
let open = null;
let hasEngineFiles = false;

/**
 * @param {Job} job
 * @param {Tell} tell
 */
export async function doJob(job, tell) {
  try {
    if (!hasEngineFiles) {
      // The engine then finds them in the browser's cache. It would report a lost network as a fault of its own.
      await Promise.all(ENGINE_FILES.map((name) => download(name, tell)));
      hasEngineFiles = true;
    }
    tell({ answer: await (job.kind === "time" ? time(job, tell) : score(job, tell)) });
  } catch (error) {
    tell({ answer: failureOf(error) });
  }
}

/**
 * Blame the network, the browser or the model. Only the last fails a trial.
 * @param {unknown} error
 */
function failureOf(error) {
  const cause = error instanceof Error ? error.cause : undefined;
  if (error instanceof NetworkError || cause instanceof NetworkError) {
    return { interrupted: "its page lost the network" };
  }
  return messageOf(cause).includes(NO_BACKEND) ? { no_engine: messageOf(cause) } : { error: messageOf(error) };
}

/**
 * @param {Job} job
 * @param {Tell} tell
 */
async function time(job, tell) {
  await closeBundle();
  const loaded = [];
  for (const { folder, frame } of job.bundles) {
    const pixels = await decodePhoto(await download(String(frame), tell));
    loaded.push({ ...(await load(folder, job, tell)), pixels });
  }
  const calls = loaded.map((each) => () => each.bundle.predict(each.pixels));
  const { stepMs, batches } = await timeInTurns(calls, Number(job.seconds), (done) => tell({ done }));
  const timings = loaded.map(({ bundle, loadMs }, index) => ({
    ...batches[index],
    load_ms: loadMs,
    difference: bundle.referenceDifference,
  }));
  await Promise.all(loaded.map(({ bundle }) => bundle.release()));
  return { step_ms: stepMs, timings };
}

/**
 * @param {Job} job
 * @param {Tell} tell
 */
async function score(job, tell) {
  const [{ folder }] = job.bundles;
  if (open?.folder !== folder) {
    await closeBundle();
    open = { folder, bundle: (await load(folder, job, tell)).bundle };
  }
  if (!job.photo) {
    return {};
  }
  const photo = await download(job.photo, tell);
  try {
    return {
      result: packResult(await open.bundle.predict(photo, { conf: job.conf ?? undefined, checkQuality: false })),
    };
  } catch (error) {
    if (error instanceof PhotoError) {
      return { unreadable: messageOf(error.cause ?? error) };
    }
    throw error;
  }
}

async function closeBundle() {
  await open?.bundle.release();
  open = null;
}

/**
 * Load a bundle, and give the time that this took apart from the network's.
 * @param {string} folder
 * @param {Job} job
 * @param {Tell} tell
 */
async function load(folder, { threads, check }, tell) {
  const read = async (/** @type {string} */ name) => {
    const file = await download(`${folder}/${name}`, tell);
    return new Uint8Array(await file.arrayBuffer());
  };
  const manifest = await read("manifest.json");
  const files = new Map([["manifest.json", manifest]]);
  for (const model of JSON.parse(new TextDecoder().decode(manifest)).models) {
    for (const name of [model.files[0], model.references]) {
      files.set(name, await read(name));
    }
  }
  const start = performance.now();
  const bundle = await loadBundle(async (name) => files.get(name) ?? read(name), { threads, replay: check });
  tell({});
  return { bundle, loadMs: performance.now() - start };
}

/**
 * @param {string} name
 * @param {Tell} tell hears of each part, so that a slow network does not pass for a model that hangs
 */
async function download(name, tell) {
  try {
    const response = await fetch(`../${name.split("/").map(encodeURIComponent).join("/")}`);
    if (!response.ok || !response.body) {
      throw new Error(`it answered ${response.status}`);
    }
    const reader = response.body.getReader();
    const parts = [];
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      parts.push(part.value);
      tell({});
    }
    return new Blob(parts);
  } catch (error) {
    throw new NetworkError(`${name} did not arrive`, { cause: error });
  }
}
