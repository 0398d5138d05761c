// The few things that the app remembers beside its history.

import { storageName } from "./config.js";

/**
 * @typedef {object} Settings
 * @property {boolean | null} keepsPlace null until the user has been asked
 * @property {string} phone a random name, which tells this phone's exports from another's
 */

/** @type {Settings} */
export const settings = { keepsPlace: null, phone: randomName(), ...stored() };

/** @param {Partial<Settings>} changes */
export function changeSettings(changes) {
  Object.assign(settings, changes);
  try {
    localStorage.setItem(storageName, JSON.stringify(settings));
  } catch {
    // A browser that stores nothing keeps them until the page closes.
  }
}

export function randomName() {
  return crypto.getRandomValues(new Uint32Array(1))[0].toString(16).padStart(8, "0");
}

function stored() {
  try {
    return JSON.parse(localStorage.getItem(storageName) ?? "{}");
  } catch {
    return {};
  }
}
