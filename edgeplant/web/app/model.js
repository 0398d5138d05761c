// Loads the engine and the model, once.

import { loadBundle } from "../runtime/index.js";
import { config } from "./config.js";
import { readPayloads } from "./payloads.js";

export const startup = {
  progress: document.createElement("progress"),
  /** @type {string | null} */
  error: null,
};

/** @type {ReturnType<typeof load> | undefined} */
let loading;

export function loadModel() {
  loading ??= load();
  return loading;
}

async function load() {
  const payloads = await readPayloads((share) => (startup.progress.value = share));
  startup.progress.removeAttribute("value");
  // The engine is compressed here, since many hosts compress nothing.
  const engine = payloads.engine.stream().pipeThrough(new DecompressionStream("gzip"));
  const ort = Reflect.get(globalThis, "ort");
  ort.env.wasm.wasmBinary = await new Response(engine).arrayBuffer();
  ort.env.wasm.wasmPaths = { mjs: config.engine_loader };
  /** @param {string} name */
  const read = async (name) => new Uint8Array(await payloads[`bundle/${name}`].arrayBuffer());
  // More threads would need headers that a plain host does not send.
  const bundle = await loadBundle(read, { ort, threads: 1 });
  ort.env.wasm.wasmBinary = undefined;
  return bundle;
}
