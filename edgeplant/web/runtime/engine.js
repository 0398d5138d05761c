// One model in onnxruntime-web's WebAssembly engine.

import { EdgeplantError, messageOf } from "./errors.js";

/** @import { Input, Model } from "./manifest.js" */
/** @import { Tensor } from "./npz.js" */

/** @typedef {{data: ArrayLike<number | bigint>, dims: readonly number[]}} OrtTensor */

/**
 * @typedef {object} OrtSession
 * @property {readonly string[]} inputNames
 * @property {readonly string[]} outputNames
 * @property {(feeds: Record<string, any>) => Promise<Record<string, any>>} run
 * @property {() => Promise<void>} release
 */

/**
 * @typedef {object} Ort What is used of onnxruntime-web, which its script leaves in the global `ort`.
 * @property {{wasm: {numThreads?: number}, versions: {web?: string}}} env
 * @property {new (type: any, data: any, dims: number[]) => unknown} Tensor
 * @property {{create(model: Uint8Array, options: object): Promise<OrtSession>}} InferenceSession
 */

/**
 * The threads that each copy of onnxruntime-web has started with. It cannot change them afterwards.
 * @type {WeakMap<Ort, number>}
 */
const startedThreads = new WeakMap();

/**
 * Give the engine this many threads, or say why it cannot have them. By default it keeps its own choice.
 * @param {Ort} ort
 * @param {number | undefined} threads
 */
export function setThreads(ort, threads) {
  if (threads === undefined) {
    return;
  }
  if (!Number.isInteger(threads) || threads < 1) {
    throw new EdgeplantError(`threads must be 1 or more, got ${threads}.`);
  }
  if (threads > 1 && !globalThis.crossOriginIsolated) {
    throw new EdgeplantError(
      `This page cannot have ${threads} threads, since it is not cross-origin isolated. ` +
        "Serve it over https with the COOP and COEP headers, or ask for 1.",
    );
  }
  const started = startedThreads.get(ort) ?? threads;
  if (started !== threads) {
    throw new EdgeplantError(`The engine has started with ${started} threads. Reload the page to have ${threads}.`);
  }
  ort.env.wasm.numThreads = threads;
}

/**
 * @param {Ort} ort
 * @param {Model} model
 * @param {Uint8Array} bytes its ONNX file
 */
export async function openEngine(ort, model, bytes) {
  const options = {
    executionProviders: ["wasm"],
    logSeverityLevel: 3,
    // This optimizer would quantize a layer that was left in float.
    extra: { optimization: { disable_specified_optimizers: "WeightBiasQuantization" } },
  };
  let session;
  try {
    session = await ort.InferenceSession.create(bytes, options);
  } catch (error) {
    throw new EdgeplantError(`onnxruntime-web cannot load ${model.files[0]}: ${messageOf(error)}`, { cause: error });
  }
  const threads = startedThreads.get(ort) ?? (ort.env.wasm.numThreads || 1);
  startedThreads.set(ort, threads);
  return new Engine(ort, session, model.input, threads);
}

export class Engine {
  #ort;
  #session;
  #input;
  /** Its time in all runs so far. */
  spentMs = 0;
  /**
   * While this is a list, each run adds a function to it that repeats the engine's part alone.
   * @type {(() => Promise<unknown>)[] | null}
   */
  recording = null;

  /**
   * @param {Ort} ort
   * @param {OrtSession} session
   * @param {Input} input
   * @param {number} threads
   */
  constructor(ort, session, input, threads) {
    this.#ort = ort;
    this.#session = session;
    this.#input = input;
    /** As the Python runtime's engines describe themselves. */
    this.details = { version: ort.env.versions.web ?? "unknown", provider: "wasm", float_type: "f32" };
    this.threads = threads;
  }

  /**
   * Run one input of (height, width, 3) bytes. The outputs keep their batch axis.
   * @param {Uint8Array} pixels
   * @returns {Promise<Tensor[]>}
   */
  async run(pixels) {
    const session = this.#session;
    const feeds = { [session.inputNames[0]]: this.#tensorOf(pixels) };
    this.recording?.push(() => session.run(feeds));
    const start = performance.now();
    const outputs = await session.run(feeds);
    this.spentMs += performance.now() - start;
    return session.outputNames.map((name) => asFloats(outputs[name]));
  }

  release() {
    return this.#session.release();
  }

  /** @param {Uint8Array} pixels */
  #tensorOf(pixels) {
    const { size_wh: sizeWh, dtype, layout } = this.#input;
    const [width, height] = sizeWh;
    const ordered = layout === "NCHW" ? channelsFirst(pixels) : pixels;
    const dims = layout === "NCHW" ? [1, 3, height, width] : [1, height, width, 3];
    return new this.#ort.Tensor(dtype, dtype === "float32" ? new Float32Array(ordered) : ordered, dims);
  }
}

/** @param {Uint8Array} pixels */
function channelsFirst(pixels) {
  const planes = new Uint8Array(pixels.length);
  let to = 0;
  for (let channel = 0; channel < 3; channel++) {
    for (let from = channel; from < pixels.length; from += 3) {
      planes[to++] = pixels[from];
    }
  }
  return planes;
}

/**
 * @param {OrtTensor} tensor
 * @returns {Tensor}
 */
function asFloats({ data, dims }) {
  return { data: data instanceof Float32Array ? data : Float32Array.from(data, Number), dims };
}
