// Reads a bundle's files, from a server or from the caller.

import { EdgeplantError, messageOf } from "./errors.js";
import { sha256 } from "./sha256.js";

/** @typedef {(name: string) => Promise<Uint8Array>} ReadFile Gives a file by its path within the bundle. */

/**
 * @param {string | URL | ReadFile} source the address of a bundle's folder, or a function that gives its files
 * @returns {ReadFile}
 */
export function readerOf(source) {
  const read = typeof source === "function" ? source : fetcherOf(source);
  return async (name) => {
    try {
      const bytes = await read(name);
      if (!ArrayBuffer.isView(bytes)) {
        throw new TypeError("expected its bytes as a Uint8Array");
      }
      return bytes;
    } catch (error) {
      const remedy = "Check the bundle's address, and that all of its files are there.";
      throw new EdgeplantError(`${name} cannot be read: ${messageOf(error)}. ${remedy}`, { cause: error });
    }
  };
}

/**
 * Read a file that the manifest names, and check that it is inside the bundle and unchanged.
 * @param {ReadFile} read
 * @param {Record<string, string>} hashes
 * @param {string} name
 */
export async function readChecked(read, hashes, name) {
  if (name.split(/[/\\]/).some((part) => part === "" || part === "..")) {
    throw new EdgeplantError(`manifest.json names ${name}, which is outside the bundle. Export it again.`);
  }
  const bytes = await read(name);
  if (sha256(bytes) !== hashes[name]) {
    throw new EdgeplantError(
      `${name} does not match its hash in the manifest. Copy the whole bundle again, or export it again.`,
    );
  }
  return bytes;
}

/**
 * Each file is asked for with the folder's own query, which may hold a token.
 * @param {string | URL} source
 * @returns {ReadFile}
 */
function fetcherOf(source) {
  if (typeof source !== "string" && !(source instanceof URL)) {
    throw new EdgeplantError("Give the address of the bundle's folder, or a function that reads its files.");
  }
  const folder = new URL(source, globalThis.document?.baseURI ?? globalThis.location?.href);
  return async (name) => {
    const address = new URL(folder);
    address.pathname = [folder.pathname.replace(/\/$/, ""), ...name.split("/").map(encodeURIComponent)].join("/");
    // A bundle that was replaced keeps its files' names, so a cached file is used only if the server confirms it.
    const response = await fetch(address, { cache: "no-cache" });
    if (!response.ok) {
      throw new Error(`${address.pathname} answered ${response.status}`);
    }
    return new Uint8Array(await response.arrayBuffer());
  };
}
