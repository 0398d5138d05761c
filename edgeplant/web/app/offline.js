// Installing the app, and noticing when a newer one has taken its place.

import { config } from "./config.js";
import { cachePayloads } from "./payloads.js";

/** @typedef {Event & {prompt: () => Promise<unknown>}} InstallPrompt */

export const installation = {
  /** @type {boolean | null} null until it is known */
  worksOffline: null,
  /** Whether the next load gives a newer app. */
  isOutdated: false,
  /** @type {InstallPrompt | null} where the browser offers to add it to the home screen */
  prompt: null,
};

/** Safari offers no prompt, clears a tab's storage after a week, and shares none of it with the installed app. */
export function isInTabOnIos() {
  return Reflect.get(navigator, "standalone") === false && navigator.maxTouchPoints > 0;
}

/** @param {() => void} onChange */
export function watchInstallation(onChange) {
  addEventListener("beforeinstallprompt", (event) => {
    event.preventDefault();
    installation.prompt = /** @type {InstallPrompt} */ (event);
    onChange();
  });
  if (config.is_single_file || !("serviceWorker" in navigator)) {
    return;
  }
  const workers = navigator.serviceWorker;
  // A worker that takes over says which page it serves.
  workers.addEventListener("message", ({ data: version }) => {
    installation.isOutdated = version !== config.version;
    onChange();
  });
  workers.startMessages();
  // An installed app may stay open for weeks, and a browser looks for a newer one only when it loads a page.
  document.addEventListener("visibilitychange", async () => {
    if (!document.hidden && navigator.onLine) {
      const registration = await workers.getRegistration();
      await registration?.update().catch(() => undefined); // as it does whenever the host is out of reach
    }
  });
}

/** Store the app for use with no network. Plain http has no service worker, and a full phone has no room. */
export async function install() {
  if (config.is_single_file) {
    installation.worksOffline = true;
    return;
  }
  try {
    await cachePayloads();
    const registration = await navigator.serviceWorker.register("worker.js");
    installation.worksOffline =
      registration.active !== null || (await activates(registration.installing ?? registration.waiting));
  } catch (error) {
    console.warn(error);
    installation.worksOffline = false;
  }
}

/**
 * @param {ServiceWorker | null} worker
 * @returns {Promise<boolean>}
 */
function activates(worker) {
  return new Promise((resolve) => {
    worker?.addEventListener("statechange", () => {
      if (worker.state === "activated" || worker.state === "redundant") {
        resolve(worker.state === "activated");
      }
    });
  });
}
