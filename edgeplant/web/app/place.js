// Where the phone is. The browser is asked only once the user has said yes.

import { toast } from "./elements.js";
import { changeSettings } from "./settings.js";
import { say } from "./words.js";

/** @typedef {{latitude: number, longitude: number, accuracyM: number | null}} Place */

// A fix from much earlier or later than the photo may be of another plot.
const FIX = { enableHighAccuracy: true, maximumAge: 15_000, timeout: 45_000 };
// The timeout does not run while the phone is locked, so a fix may come hours later.
const LATEST_FIX_MS = 120_000;

/** @param {boolean} keepsPlace */
export function chooseToKeepPlace(keepsPlace) {
  changeSettings({ keepsPlace });
  if (keepsPlace) {
    void currentPlace(); // so that the browser asks now, and not over a result
  }
}

/** @returns {Promise<Place | null>} */
export function currentPlace() {
  const askedMs = Date.now();
  return new Promise((resolve) => {
    navigator.geolocation.getCurrentPosition(
      ({ coords: { latitude, longitude, accuracy } }) => {
        const isInTime = Date.now() - askedMs < LATEST_FIX_MS;
        resolve(isInTime ? { latitude, longitude, accuracyM: accuracy } : null);
      },
      (error) => {
        if (error.code === error.PERMISSION_DENIED) {
          toast(say(isSecureContext ? "place_refused" : "place_needs_https"));
        }
        resolve(null);
      },
      FIX,
    );
  });
}
