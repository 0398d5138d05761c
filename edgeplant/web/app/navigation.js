// Each screen has an address after the #, so that the phone's back button and a reload both work.

import { button, byId, present } from "./elements.js";

/**
 * @typedef {object} Screen
 * @property {string} title
 * @property {import("./elements.js").Child[]} body
 * @property {import("./elements.js").Child[]} dock the controls under the thumb
 * @property {() => void} [leave] releases what it holds
 */

/** @type {Map<string, (id: string) => Screen | null | Promise<Screen | null>>} */
let screens = new Map();
/** @type {Screen | null} */
let shown = null;
let latestRequest = 0;

/** @param {typeof screens} byName a screen is null if what it would show has been deleted */
export function startNavigation(byName) {
  screens = byName;
  addEventListener("popstate", () => {
    /** @type {HTMLDialogElement} */ (byId("sheet")).close();
    return show();
  });
  return show();
}

/** The name of the screen that is shown, and the id of its photo, if it has one. */
export function whereabouts() {
  const [name, id = ""] = location.hash.slice(1).split("/");
  return { name: screens.has(name) ? name : "home", id };
}

/** @param {string} address such as `history` or `result/ID` */
export function go(address) {
  rememberScroll();
  history.pushState({ hasParent: true }, "", `#${address}`);
  return show();
}

/**
 * Go on to a screen from which the back button does not return to this one.
 * @param {string} address
 */
export function goInstead(address) {
  history.replaceState({ hasParent: history.state?.hasParent }, "", `#${address}`);
  return show();
}

export async function goBack() {
  if (history.state?.hasParent) {
    history.back();
  } else {
    await goInstead("home");
  }
}

export function backButton() {
  return button("back", "back", goBack, "tab");
}

/** Draw the screen again, where it is scrolled to. */
export function refresh() {
  rememberScroll();
  return show();
}

function rememberScroll() {
  history.replaceState({ ...history.state, scrollTop: byId("body").scrollTop }, "");
}

/** @returns {Promise<void>} */
async function show() {
  const request = ++latestRequest;
  const { name, id } = whereabouts();
  const screen = await screens.get(name)?.(id);
  if (request !== latestRequest) {
    screen?.leave?.();
    return;
  }
  if (!screen) {
    return goInstead("home");
  }
  shown?.leave?.();
  shown = screen;
  byId("title").textContent = screen.title;
  byId("body").replaceChildren(...present(screen.body));
  byId("dock").replaceChildren(...present(screen.dock));
  byId("body").scrollTop = history.state?.scrollTop ?? 0;
  byId("title").focus();
  document.body.dataset.screen = name;
}
