// Downloads a large file over a network that comes and goes.

import { pause } from "./elements.js";

/** @typedef {{chunks: BlobPart[], bytes: number}} Received */

const SILENCE_MS = 60_000;
const RETRY_DELAYS_MS = [500, 2000, 4000, 8000, 15_000, 30_000]; // they start over whenever it gets further

class HostError extends Error {}

/**
 * A connection that breaks or falls silent is made again, and goes on where it stopped if the host allows that.
 * @param {string} path
 * @param {(bytes: number) => void} count is told of each gain, and of the loss where a host starts over
 */
export async function downloadFile(path, count) {
  /** @type {Received} */
  const received = { chunks: [], bytes: 0 };
  let furthest = 0;
  let failures = 0;
  while (true) {
    try {
      await receiveRest(path, received, count);
      return new Blob(received.chunks);
    } catch (error) {
      if (received.bytes > furthest) {
        furthest = received.bytes;
        failures = 0;
      }
      if (error instanceof HostError || failures === RETRY_DELAYS_MS.length) {
        throw error;
      }
      await pause(RETRY_DELAYS_MS[failures]);
      failures++;
    }
  }
}

/**
 * @param {string} path
 * @param {Received} received
 * @param {(bytes: number) => void} count
 */
async function receiveRest(path, received, count) {
  const connection = new AbortController();
  const giveUpLater = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let timer = giveUpLater();
  try {
    const headers = received.bytes > 0 ? { Range: `bytes=${received.bytes}-` } : undefined;
    const response = await fetch(path, { headers, signal: connection.signal });
    if (!response.ok || response.body === null) {
      throw new HostError(`${path}: HTTP ${response.status}`);
    }
    const isTheRest = response.status === 206;
    if (!isTheRest) {
      count(-received.bytes);
      Object.assign(received, { chunks: [], bytes: 0 });
    }
    const reader = response.body.getReader();
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      received.chunks.push(read.value);
      received.bytes += read.value.length;
      count(read.value.length);
      clearTimeout(timer);
      timer = giveUpLater();
    }
  } finally {
    clearTimeout(timer);
  }
}
