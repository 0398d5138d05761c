// Line drawings on a grid of 24 by 24.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M2.5 12a9.5 9.5 0 1 0 19 0a9.5 9.5 0 1 0-19 0";
const PATHS = {
  camera: "M3 7h4l2-3h6l2 3h4v13H3zM8.5 13a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  gallery: "M3 4h18v16H3zM3 17l5.5-6l4.5 5l3-2.5l5 4.5M16 8.5h.1",
  live: "M2 6h13v12H2zM15 10.5L22 7v10l-7-3.5",
  history: `${RING}M12 7v5.5l3.5 2`,
  more: "M4 6h16M4 12h16M4 18h16",
  back: "M20 12H4M11 5l-7 7l7 7",
  tick: "M4 13l5.5 5.5L20 6",
  cross: "M5.5 5.5l13 13M18.5 5.5l-13 13",
  pencil: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  bin: "M4 7h16M9 7V3.5h6V7M6 7l1 14h10l1-14",
  download: "M12 3v12M7 10.5l5 5l5-5M4 17v4h16v-4",
  place: "M12 22C8 17 5 13.5 5 9.5a7 7 0 0 1 14 0c0 4-3 7.5-7 12.5M12 9.5h.1",
  eye: "M2 12c5-9 15-9 20 0c-5 9-15 9-20 0M9.5 12a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  leaf: "M2 6V2h4M18 2h4v4M22 18v4h-4M6 22H2v-4M8 16C5.5 10 10 6 18 6c0 8-4 12.5-10 10M6 18l7.5-7.5",
  finding: "M12 3L22.5 21h-21zM12 10v4.5M12 17.8h.1",
  healthy: `${RING}M7.5 12.5l3.2 3.2l5.8-6.7`,
  nothing: `${RING}M8 12h8`,
  unsure: `${RING}M9.2 9.5a2.9 2.9 0 1 1 4.4 2.5c-1 .6-1.6 1-1.6 2M12 17.3h.1`,
  unusable: "M20 13a8 8 0 1 1-2.5-6.5L20 9M20 3.5V9h-5.5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const path = document.createElementNS(SVG, "path");
  path.setAttribute("d", PATHS[name]);
  const drawing = document.createElementNS(SVG, "svg");
  drawing.setAttribute("viewBox", "0 0 24 24");
  drawing.setAttribute("aria-hidden", "true");
  drawing.classList.add(`icon-${name}`);
  drawing.append(path);
  return drawing;
}
