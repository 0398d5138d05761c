// Starts the app.

import { toast } from "./elements.js";
import { loadModel, startup } from "./model.js";
import { refresh, startNavigation, whereabouts } from "./navigation.js";
import { install, watchInstallation } from "./offline.js";
import { listenForPhotos } from "./photos.js";
import { correctScreen } from "./screens/correct.js";
import { exportScreen } from "./screens/export.js";
import { historyScreen } from "./screens/history.js";
import { homeScreen } from "./screens/home.js";
import { liveScreen } from "./screens/live.js";
import { moreScreen } from "./screens/more.js";
import { resultScreen } from "./screens/result.js";
import { changeSettings } from "./settings.js";
import { say } from "./words.js";

const SCREENS = {
  home: homeScreen,
  live: liveScreen,
  result: resultScreen,
  correct: correctScreen,
  history: historyScreen,
  export: exportScreen,
  more: moreScreen,
};

async function refreshHome() {
  if (whereabouts().name === "home") {
    await refresh();
  }
}

async function start() {
  addEventListener("unhandledrejection", ({ reason }) => toast(`${say("failed")} ${reason}`));
  changeSettings({}); // which stores the phone's name
  listenForPhotos();
  watchInstallation(refreshHome);
  await startNavigation(new Map(Object.entries(SCREENS)));
  try {
    await loadModel();
    await install();
  } catch (error) {
    startup.error = String(error);
  }
  await refreshHome();
}

void start();
