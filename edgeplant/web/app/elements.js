// The parts that screens are made of. Words only ever become text nodes, never markup.

import { icon } from "./icons.js";
import { say } from "./words.js";

/** @typedef {Node | string | false | null} Child a false or null one is left out */

const TOAST_MS = 6000;
let toastTimer = 0;

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Child[]} children */
export function present(children) {
  return children.filter((child) => child !== false && child !== null);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  // Words that were left in English keep their own direction on a page that runs from right to left.
  made.append(...present(children).map((child) => (typeof child === "string" ? isolated(child) : child)));
  return made;
}

/** @param {string} text */
function isolated(text) {
  const isolate = document.createElement("bdi");
  isolate.textContent = text;
  return isolate;
}

/**
 * @param {string} word the key of its text, and its name
 * @param {import("./icons.js").IconName | null} iconName
 * @param {() => unknown} action
 */
export function button(word, iconName, action, className = "") {
  const made = element("button", className, iconName && icon(iconName), say(word));
  made.name = word;
  made.addEventListener("click", () => action());
  return made;
}

/** @param {Child[]} children */
export function row(...children) {
  return element("div", "row", ...children);
}

/**
 * @param {string} word
 * @param {string} value
 */
export function figure(word, value) {
  return element("p", "figure", say(word), element("b", "", value));
}

/**
 * A check box or a radio button, with its text.
 * @param {"checkbox" | "radio"} type
 * @param {string} name
 * @param {string} text
 * @param {boolean} checked
 */
export function choice(type, name, text, checked) {
  const input = Object.assign(document.createElement("input"), { type, name, checked });
  return { input, label: element("label", "choice", input, text) };
}

/** @param {string} text */
export function toast(text) {
  byId("toast").replaceChildren(isolated(text));
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/**
 * Ask before deleting. The phone's back button cancels.
 * @param {string} word what is to be deleted
 * @param {string} [warning]
 * @returns {Promise<boolean>}
 */
export function confirmDeletion(word, warning) {
  const sheet = /** @type {HTMLDialogElement} */ (byId("sheet"));
  const cancel = button("cancel", null, () => sheet.close());
  cancel.autofocus = true;
  sheet.replaceChildren(
    element("h2", "", say(word)),
    element("p", "", warning !== undefined && element("b", "", warning, " "), say("cannot_undo")),
    button("delete", "bin", () => sheet.close("yes"), "primary danger"),
    cancel,
  );
  sheet.returnValue = "";
  sheet.showModal();
  return new Promise((resolve) => {
    sheet.addEventListener("close", () => resolve(sheet.returnValue === "yes"), { once: true });
  });
}

/**
 * Cover the screen while some work is done, which may say how far it is.
 * @template Value
 * @param {(progress: (text: string) => void) => Promise<Value>} work
 */
export async function whileBusy(work) {
  byId("busy-text").textContent = say("working");
  byId("busy").hidden = false;
  try {
    await pause(30); // for the cover to be drawn, before the model takes the page's only thread
    return await work((text) => {
      if (byId("busy-text").textContent !== text) {
        byId("busy-text").textContent = text;
      }
    });
  } finally {
    byId("busy").hidden = true;
  }
}

/** @param {number} ms */
export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
