// The list of photos, which reads more as it is scrolled.

import { headline } from "../answers.js";
import { latestEntries, readModels } from "../database.js";
import { button, element, row } from "../elements.js";
import { icon } from "../icons.js";
import { backButton, go } from "../navigation.js";
import { finalVerdict } from "../verdict.js";
import { moment, say } from "../words.js";

const PAGE = 30;

/** @returns {Promise<import("../navigation.js").Screen>} */
export async function historyScreen() {
  // On coming back, as many are listed as before, so that the list is where it was left.
  const entries = await latestEntries(history.state?.listed ?? PAGE).catch(() => null);
  if (entries === null) {
    return { title: say("history"), body: [element("p", "notice", say("no_history"))], dock: [row(backButton())] };
  }
  if (entries.length === 0) {
    const empty = element("div", "welcome", icon("history"), element("p", "lead", say("empty_history")));
    return { title: say("history"), body: [empty], dock: [row(backButton())] };
  }
  const list = element("ul", "stack", ...(await entryRows(entries)));
  let lastId = entries[entries.length - 1].id;
  const nearsEnd = new IntersectionObserver(async (sightings) => {
    if (!sightings.some((sighting) => sighting.isIntersecting)) {
      return;
    }
    nearsEnd.disconnect();
    const more = await latestEntries(PAGE, lastId);
    const rows = await entryRows(more);
    if (more.length > 0 && list.isConnected) {
      list.append(...rows);
      lastId = more[more.length - 1].id;
      history.replaceState({ ...history.state, listed: list.children.length }, "");
      watchEnd();
    }
  });
  const watchEnd = () => [...list.children].slice(-PAGE / 2).forEach((item) => nearsEnd.observe(item));
  watchEnd();
  const exportButton = button("export", "download", () => go("export"), "primary");
  return {
    title: say("history"),
    body: [list],
    dock: [row(backButton(), exportButton)],
    leave: () => nearsEnd.disconnect(),
  };
}

/** @param {import("../database.js").Entry[]} entries */
export async function entryRows(entries) {
  const models = await readModels();
  return entries.map((entry) => {
    const verdict = finalVerdict(entry, models[entry.bundle]);
    const thumbnail = Object.assign(new Image(), { src: entry.thumbnail, alt: "" });
    const checked = entry.check && icon(entry.check.kind === "confirmed" ? "tick" : "pencil");
    const details = element("span", "line small", moment(entry.timeMs), entry.place && icon("place"), checked);
    const sign = element("span", `sign ${verdict.status}`, icon(verdict.status));
    const opener = element("button", "entry", thumbnail, element("div", "", headline(verdict), details), sign);
    opener.addEventListener("click", () => go(`result/${entry.id}`));
    return element("li", "", opener);
  });
}
