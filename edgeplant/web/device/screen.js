// What the page shows. The types follow devices/search_status.py and devices/browser/screen.py.

/** @import { Job } from "./jobs.js" */

/**
 * @typedef {object} Trial
 * @property {number} number
 * @property {string} model
 * @property {number | null} score
 * @property {number | null} latency_ms
 * @property {number | null} size_mb
 * @property {string | null} problem
 */

/**
 * @typedef {object} Search
 * @property {number} budget_s
 * @property {number} elapsed_s
 * @property {string} activity
 * @property {string} metric
 * @property {number} count
 * @property {Trial[]} latest
 * @property {Trial | null} leader
 * @property {boolean} finished
 */

/** @typedef {{name: string, p50: number, p90: number, size_mb: number}} Timing */
/** @typedef {{device: string, search: Search | null, timings: Timing[], scored: number}} View */
/** @typedef {[style: "working" | "paused" | "finished", headline: string, detail: string]} State */

/** @type {Record<string, State>} */
const STATES = {
  offline: [
    "paused",
    "No connection",
    "The work is paused, and goes on when the computer can be reached again. If the command has ended, its terminal says so.",
  ],
  taken: ["paused", "Another tab is at work", "This one takes over if that is closed or hidden."],
  refused: [
    "paused",
    "Another device was first",
    "One command times one browser, so that all of its timings compare. Run the command again for this one.",
  ],
  ended: ["finished", "The command has ended", "Its terminal has the outcome. You can close this page."],
};

let shownLists = "";

/**
 * @param {string} seat what the host said of this page, or `offline`
 * @param {View} [view]
 * @param {Job | null} [job]
 * @param {number} [done] the share of that job
 */
export function show(seat, view, job, done = 0) {
  const [style, headline, detail] = stateOf(seat, view, job);
  element("state").className = style;
  write("headline", headline);
  write("detail", detail);
  if (view) {
    write("device", view.device);
    showProgress(view.search, job?.kind === "time" ? done : null);
    showLists(view);
  }
}

/** @param {boolean} mayLock whether the screen may lock by itself */
export function showAdvice(mayLock) {
  element("awake").hidden = !mayLock;
}

/**
 * @param {string} seat
 * @param {View} [view]
 * @param {Job | null} [job]
 * @returns {State}
 */
function stateOf(seat, view, job) {
  if (view?.search?.finished) {
    return ["finished", "The search is finished", `${view.search.activity} The report is on the computer.`];
  }
  if (seat !== "yours" || !view) {
    return STATES[seat];
  }
  if (job?.kind === "time") {
    return ["working", "Timing", "Keep this page in front, and leave the screen alone."];
  }
  if (view.scored || job) {
    return ["working", "Scoring photos", `${view.scored} so far. Keep this page in front.`];
  }
  if (view.search) {
    return ["working", "Searching", view.search.activity];
  }
  return ["working", "Connected", "The computer is preparing the work. Keep this page in front."];
}

/**
 * @param {Search | null} search
 * @param {number | null} done the share of a timing that is under way
 */
function showProgress(search, done) {
  element("progress").hidden = !search && done === null;
  if (!search) {
    element("bar").setAttribute("value", String(done ?? 0));
    return;
  }
  const { finished, elapsed_s: elapsedS, budget_s: budgetS, count } = search;
  element("bar").setAttribute("value", String(finished ? 1 : elapsedS / budgetS));
  write("so-far", count === 1 ? "1 trial" : `${count} trials`);
  write("left", finished ? `in ${clock(elapsedS)}` : `${clock(budgetS - elapsedS)} left`);
}

/**
 * The lists are built only when they change, which they never do during a timing.
 * @param {View} view
 */
function showLists({ search, timings }) {
  const lists = JSON.stringify([search?.leader, search?.latest, search?.finished, timings]);
  if (lists === shownLists) {
    return;
  }
  shownLists = lists;
  const itemOf = (/** @type {Trial} */ trial) => trialItem(trial, `val ${search?.metric}`);
  write("leader-title", search?.finished ? "The winner" : "Best so far");
  fill("leader", search?.leader ? [itemOf(search.leader)] : []);
  fill("trials", search?.latest.map(itemOf) ?? []);
  fill("timings", search ? [] : timings.map(timingItem));
}

/**
 * @param {Trial} trial
 * @param {string} metric
 */
function trialItem({ number, model, score, latency_ms: latencyMs, size_mb: sizeMb, problem }, metric) {
  const figures = make("div", "figures", [
    figure(score === null ? "–" : `${(100 * score).toFixed(1)}%`, metric),
    figure(amount(latencyMs, "ms"), "a frame"),
    figure(amount(sizeMb, "MB"), "size"),
  ]);
  figures.hidden = latencyMs === null;
  return make("li", "", [
    figures,
    make("p", "model", [`Trial ${number}: ${model}`]),
    make("p", "problem", [problem ?? ""]),
  ]);
}

/** @param {Timing} timing */
function timingItem({ name, p50, p90, size_mb: sizeMb }) {
  const figures = [
    figure(amount(p50, "ms"), "median"),
    figure(amount(p90, "ms"), "p90"),
    figure(amount(sizeMb, "MB"), "size"),
  ];
  return make("li", "", [make("div", "figures", figures), make("p", "model", [name])]);
}

/**
 * @param {string} value
 * @param {string} caption
 */
function figure(value, caption) {
  return make("div", "", [make("b", "", [value]), make("small", "", [caption])]);
}

/**
 * @param {number | null} value
 * @param {string} unit
 */
function amount(value, unit) {
  return value === null ? "–" : `${Number(value.toPrecision(3))} ${unit}`;
}

/** @param {number} seconds */
function clock(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const twoDigits = (/** @type {number} */ value) => String(value).padStart(2, "0");
  return `${hours ? `${hours}:${twoDigits(minutes)}` : minutes}:${twoDigits(whole % 60)}`;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} id a section's, which is hidden while its list is empty
 * @param {HTMLElement[]} items
 */
function fill(id, items) {
  element(id).hidden = items.length === 0;
  element(id)
    .querySelector("ul")
    ?.replaceChildren(...items);
}

/**
 * A text that has not changed is left alone, or a screen reader would repeat it.
 * @param {string} id
 * @param {string} text
 */
function write(id, text) {
  if (element(id).textContent !== text) {
    element(id).textContent = text;
  }
}

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
