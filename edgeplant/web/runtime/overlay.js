// Draws a result on its photo, in the colours of runtime/overlay.py.

import { sharedArea } from "./boxes.js";
import { EdgeplantError } from "./errors.js";
import { clamp } from "./numbers.js";
import { copyInto, rasterOf } from "./raster.js";
import { resizedByOpenCv } from "./resize.js";

/** @import { Pixels } from "./raster.js" */
/** @import { Result } from "./result.js" */
/** @import { Segments } from "./segments.js" */
/** @typedef {CanvasRenderingContext2D | OffscreenCanvasRenderingContext2D} Context */

const NARROWEST = 640; // pixels, of the picture's longer side
const WIDEST = 1600;
const MOST_NAMED = 30; // with more boxes, their names would hide the photo
const TINT = 0.35; // the opacity of the colour over a lesion
const LEAF_OUTLINE = [120, 255, 120];
// Shares of the picture's longer side, so that both can be seen when it is as narrow as a phone.
const LINE_WIDTH = 1 / 260;
const TEXT_HEIGHT = 1 / 28;

/**
 * Size a canvas to the photo's shape, and draw the photo with the result's boxes and outlines.
 * @param {HTMLCanvasElement | OffscreenCanvas} canvas
 * @param {Pixels} pixels the photo at any scale, such as `result.pixels`
 * @param {Result} result
 * @param {object} [options]
 * @param {Record<string, string>} [options.names] what to write in place of some classes' own names
 * @param {number} [options.longest] the canvas's longer side; by default the photo's, kept from 640 to 1600
 */
export function drawOverlay(canvas, pixels, result, { names = {}, longest } = {}) {
  const side = longest ?? clamp(Math.max(pixels.width, pixels.height), NARROWEST, WIDEST);
  const scale = side / Math.max(result.width, result.height);
  const [width, height] = [result.width, result.height].map((own) => Math.max(1, Math.round(own * scale)));
  const picture = new ImageData(width, height);
  picture.data.fill(255);
  copyInto(resizedByOpenCv(rasterOf(pixels), width, height, true), rasterOf(picture));
  const lineWidth = Math.max(1, Math.round(side * LINE_WIDTH));
  if (result.segments) {
    drawSegments(picture, result.segments, lineWidth, result.boxes === null);
  }
  canvas.width = width;
  canvas.height = height;
  const context = /** @type {Context | null} */ (canvas.getContext("2d"));
  if (!context) {
    throw new EdgeplantError("This canvas has no 2D context. Give one that is used for nothing else.");
  }
  context.putImageData(picture, 0, 0);
  drawBoxes(context, result, scale, lineWidth);
  drawTags(context, result, scale, names);
}

/**
 * Outline the leaf, and with `showsLesions`, tint and outline each of those by its class.
 * @param {ImageData} picture
 * @param {Segments} segments
 * @param {number} lineWidth
 * @param {boolean} showsLesions
 */
function drawSegments({ data, width, height }, { classes, classMap, rule }, lineWidth, showsLesions) {
  const columns = Int32Array.from({ length: width }, (_, x) => ((x + 0.5) * classMap.width) / width);
  const rows = Int32Array.from({ length: height }, (_, y) => ((y + 0.5) * classMap.height) / height);
  const classAt = (/** @type {number} */ x, /** @type {number} */ y) =>
    classMap.data[rows[clamp(y, 0, height - 1)] * classMap.width + columns[clamp(x, 0, width - 1)]];
  /** @type {(x: number, y: number, isInside: boolean[]) => boolean} */
  const isNearEdge = (x, y, isInside) =>
    !isInside[classAt(x - lineWidth, y)] ||
    !isInside[classAt(x + lineWidth, y)] ||
    !isInside[classAt(x, y - lineWidth)] ||
    !isInside[classAt(x, y + lineWidth)];
  const isLeaf = classes.map((_, id) => rule.leaf.length > 0 && [...rule.leaf, ...rule.lesions].includes(id));
  const isShown = classes.map((_, id) => showsLesions && rule.lesions.includes(id));
  const isOwn = classes.map((_, id) => classes.map((__, other) => other === id));
  const colours = classes.map((_, id) => colourOf(id));
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const classId = classAt(x, y);
      if (isShown[classId]) {
        tint(data, 4 * (y * width + x), colours[classId], isNearEdge(x, y, isOwn[classId]) ? 1 : TINT);
      } else if (isLeaf[classId] && isNearEdge(x, y, isLeaf)) {
        tint(data, 4 * (y * width + x), LEAF_OUTLINE, 1);
      }
    }
  }
}

/**
 * @param {Uint8ClampedArray} data
 * @param {number} at
 * @param {number[]} colour
 * @param {number} opacity
 */
function tint(data, at, colour, opacity) {
  for (let channel = 0; channel < 3; channel++) {
    data[at + channel] += opacity * (colour[channel] - data[at + channel]);
  }
}

/**
 * @param {Context} context
 * @param {Result} result
 * @param {number} scale
 * @param {number} lineWidth
 */
function drawBoxes(context, { boxes }, scale, lineWidth) {
  context.save();
  context.scale(scale, scale);
  context.lineWidth = lineWidth / scale;
  // The most confident is drawn last, on top.
  for (const { xyxy, classId, mask } of [...(boxes ?? [])].reverse()) {
    const colour = colourOf(classId).join(" ");
    context.beginPath();
    for (const polygon of mask?.polygons() ?? []) {
      context.moveTo(polygon[0][0], polygon[0][1]);
      polygon.forEach(([x, y]) => context.lineTo(x, y));
    }
    context.fillStyle = `rgb(${colour} / ${TINT})`;
    context.fill();
    context.strokeStyle = `rgb(${colour})`;
    context.strokeRect(xyxy[0], xyxy[1], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]);
  }
  context.restore();
}

/**
 * Write on a coloured tag above each box. None covers that of a leaf or a surer box: without room, it is left out.
 * @param {Context} context
 * @param {Result} result
 * @param {number} scale
 * @param {Record<string, string>} names
 */
function drawTags(context, result, scale, names) {
  const boxes = result.boxes ?? [];
  const { width: pictureWidth, height: pictureHeight } = context.canvas;
  const height = Math.round(Math.max(pictureWidth, pictureHeight) * TEXT_HEIGHT);
  context.font = `600 ${0.8 * height}px system-ui, sans-serif`;
  context.textBaseline = "middle";
  context.textAlign = "center";
  // The label names a lone class, and a name is often larger than its lesion.
  const withNames = new Set(boxes.map((box) => box.classId)).size > 1 || result.votes?.size === 0;
  const leaves = result.leaves.map((leaf) => boxes[leaf.box]);
  /** @type {number[][]} */
  const taken = [];
  for (const { xyxy, classId, confidence } of new Set([...leaves, ...boxes.slice(0, MOST_NAMED)])) {
    const own = result.classes[classId];
    const name = Object.hasOwn(names, own) ? names[own] : own;
    const percent = `${Math.round(100 * confidence)}%`;
    const text = withNames ? `${name} ${percent}` : percent;
    const width = Math.min(context.measureText(text).width + height / 2, pictureWidth);
    const left = clamp(xyxy[0] * scale, 0, pictureWidth - width);
    const top = clamp(xyxy[1] * scale - height, 0, pictureHeight - height);
    const tag = [left, top, left + width, top + height];
    if (taken.every((other) => sharedArea(tag, other) === 0)) {
      taken.push(tag);
      context.fillStyle = `rgb(${colourOf(classId).join(" ")})`;
      context.fillRect(left, top, width, height);
      context.fillStyle = "black";
      context.fillText(text, left + width / 2, top + height / 2, width);
    }
  }
}

/**
 * A class's light RGB colour, far from those of its neighbours, and never a leaf's green.
 * @param {number} classId
 */
function colourOf(classId) {
  const hue = (0.5 + 0.68 * ((classId * 0.381966) % 1)) % 1;
  return [5, 3, 1].map((offset) => {
    const sector = (offset + 6 * hue) % 6;
    return Math.round(255 * (1 - 0.6 * clamp(Math.min(sector, 4 - sector), 0, 1)));
  });
}
