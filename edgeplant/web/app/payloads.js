// The engine and the model: from inside the single file, or else from beside the page.

import { config, storageName } from "./config.js";
import { downloadFile } from "./download.js";
import { byId } from "./elements.js";

/** @typedef {import("./config.js").Payload} Payload */

/** @type {Map<string, Blob>} by path, until they are known to work */
const downloaded = new Map();

/**
 * @param {(share: number) => void} onProgress
 * @returns {Promise<Record<string, Blob>>} by name
 */
export async function readPayloads(onProgress) {
  const totalBytes = config.payloads.reduce((sum, payload) => sum + payload.bytes, 0);
  let doneBytes = 0;
  /** @param {number} bytes */
  const count = (bytes) => onProgress((doneBytes += bytes) / totalBytes);
  const read = config.is_single_file ? embedded : hosted;
  const files = await Promise.all(config.payloads.map((payload) => read(payload, count)));
  return Object.fromEntries(config.payloads.map((payload, index) => [payload.name, files[index]]));
}

/** Keep what was downloaded, so that the service worker need not fetch it a second time. */
export async function cachePayloads() {
  const cache = await caches.open(storageName);
  for (const [path, contents] of downloaded) {
    if ((await cache.match(path)) === undefined) {
      await cache.put(path, new Response(contents));
    }
  }
  downloaded.clear();
}

/**
 * @param {Payload} payload
 * @param {(bytes: number) => void} count
 */
async function embedded({ path, bytes }, count) {
  const text = atob(byId(path).textContent ?? "");
  const contents = new Uint8Array(bytes);
  for (let index = 0; index < bytes; index++) {
    contents[index] = text.charCodeAt(index);
  }
  count(bytes);
  return new Blob([contents]);
}

/**
 * @param {Payload} payload
 * @param {(bytes: number) => void} count
 */
async function hosted({ path, bytes }, count) {
  const contents = await downloadFile(path, count);
  if (contents.size !== bytes) {
    throw new Error(`${path}: expected ${bytes} bytes, got ${contents.size}`); // such as a Wi-Fi's login page
  }
  downloaded.set(path, contents);
  return contents;
}
