// The first screen: the ways to get a photo, and the latest results.

import { config } from "../config.js";
import { latestEntries } from "../database.js";
import { button, element, row } from "../elements.js";
import { icon } from "../icons.js";
import { startup } from "../model.js";
import { go, refresh } from "../navigation.js";
import { installation, isInTabOnIos } from "../offline.js";
import { isPhotoUnderWay, pickPhotos, takePhotoButton } from "../photos.js";
import { chooseToKeepPlace } from "../place.js";
import { settings } from "../settings.js";
import { say } from "../words.js";
import { entryRows } from "./history.js";

const LATEST = 2;

/** @returns {Promise<import("../navigation.js").Screen>} */
export async function homeScreen() {
  if (installation.isOutdated && !isPhotoUnderWay()) {
    location.reload();
  }
  if (startup.error !== null) {
    return failedStart(startup.error);
  }
  const latest = await latestEntries(LATEST).catch(() => []); // a result says so, if nothing can be stored
  // A model that works in tiles needs a photo's full detail, and would miss the lesions in a video's small frames.
  const hasLive = "mediaDevices" in navigator && !config.has_tiles;
  return {
    title: say("name"),
    body: [
      unprovenNotice(),
      element("div", "welcome", icon("leaf"), element("p", "lead", say("tip")), readiness()),
      installation.worksOffline && isInTabOnIos() && element("p", "card install", say("install_ios")),
      settings.keepsPlace === null && placeQuestion(),
      latest.length > 0 && element("h2", "", say("latest")),
      latest.length > 0 && element("ul", "stack", ...(await entryRows(latest))),
      installation.prompt !== null && button("install", "download", addToHomeScreen),
    ],
    dock: [
      row(
        button("gallery", "gallery", pickPhotos, "tab"),
        hasLive && button("live", "live", () => go("live"), "tab"),
        button("history", "history", () => go("history"), "tab"),
        button("more", "more", () => go("more"), "tab"),
      ),
      takePhotoButton(),
    ],
  };
}

export function unprovenNotice() {
  return config.unproven && element("p", "notice", say("unproven"));
}

/** @param {string} error */
function failedStart(error) {
  return {
    title: say("name"),
    body: [element("p", "notice", say("cannot_start")), element("p", "small", error)],
    dock: [
      button("history", "history", () => go("history")),
      button("try_again", "unusable", () => location.reload(), "primary"),
    ],
  };
}

function readiness() {
  if (installation.worksOffline === null) {
    return element("label", "loading", say("loading"), startup.progress);
  }
  if (installation.worksOffline) {
    return element("p", "line small readiness", icon("tick"), say("ready_offline"));
  }
  return element("p", "line small readiness", icon("finding"), say("needs_network"));
}

function placeQuestion() {
  /** @param {boolean} keepsPlace */
  const answer = (keepsPlace) => {
    chooseToKeepPlace(keepsPlace);
    return refresh();
  };
  return element(
    "section",
    "card",
    element("p", "", say("ask_place")),
    row(
      button("not_now", null, () => answer(false)),
      button("yes", "place", () => answer(true)),
    ),
  );
}

async function addToHomeScreen() {
  await installation.prompt?.prompt();
  installation.prompt = null;
  await refresh();
}
