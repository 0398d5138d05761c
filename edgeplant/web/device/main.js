// The page that makes this browser a device: it calls the host for jobs, and has a worker do them.

import { Runner } from "./runner.js";
import { show, showAdvice } from "./screen.js";
import { describeBrowser, randomKey } from "./visitor.js";

/** @import { Job } from "./jobs.js" */
/** @import { View } from "./screen.js" */

/** @typedef {{seat: "yours" | "taken" | "refused" | "ended", job?: Job | null, view?: View}} Reply */

const CALL_TIMEOUT_MS = 5000;
const RETRY_MS = 1000;
const HIDDEN = "its page was hidden";
const OFFLINE = "its page lost the network";

const page = randomKey();
const browser = describeBrowser();
const runner = new Runner(sendAnswer);
let calls = 0;
let isSuspended = false;
/** @type {WakeLockSentinel | null} */
let wakeLock = null;

function isVisible() {
  return !document.hidden && !isSuspended;
}

/** Tell the host how this page stands. It replies within a second, or sooner with a new job. */
function call(keepalive = false) {
  const body = JSON.stringify({ page, browser, number: ++calls, visible: isVisible(), ...runner.progress });
  return fetch("../call", { method: "POST", body, keepalive, signal: AbortSignal.timeout(CALL_TIMEOUT_MS) });
}

/**
 * @param {number} number the job's
 * @param {object} answer
 */
async function sendAnswer(number, answer) {
  await fetch(`../answer/${page}/${number}`, { method: "POST", body: JSON.stringify(answer) });
}

/** The host hears of a change at once, even from a tab that is being closed. */
function noteVisibility() {
  if (!isVisible()) {
    runner.interrupt(HIDDEN);
  }
  call(true).catch(() => runner.interrupt(OFFLINE));
}

/** A browser grants this only on an address that it trusts, and takes it back whenever the page is hidden. */
async function keepAwake() {
  if (isVisible() && (wakeLock === null || wakeLock.released)) {
    wakeLock = (await navigator.wakeLock?.request("screen").catch(() => null)) ?? null;
    showAdvice(wakeLock === null);
  }
}

/** @returns {Promise<Reply | null>} null if the host cannot be reached */
async function nextReply() {
  try {
    const response = await call();
    if (response.status === 401) {
      return { seat: "ended" }; // another command has the port now
    }
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function serve() {
  for (;;) {
    const reply = await nextReply();
    if (reply === null) {
      runner.interrupt(OFFLINE);
      show("offline");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      continue;
    }
    runner.follow(reply.job ?? null);
    if (!isVisible()) {
      runner.interrupt(HIDDEN);
    }
    show(reply.seat, reply.view, reply.job, runner.progress.done);
    if (reply.seat === "ended" || reply.seat === "refused") {
      return;
    }
    if (reply.seat === "yours") {
      void keepAwake();
    }
  }
}

const listening = new AbortController();
const { signal } = listening;
document.addEventListener("visibilitychange", noteVisibility, { signal });
for (const [name, suspends] of Object.entries({ freeze: true, resume: false, pagehide: true, pageshow: false })) {
  const listener = () => {
    isSuspended = suspends;
    noteVisibility();
  };
  addEventListener(name, listener, { signal, capture: true });
}

void serve().finally(() => {
  listening.abort();
  runner.close();
  showAdvice(false);
  void wakeLock?.release();
});
