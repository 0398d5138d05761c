// Decodes a segmenter's output, which is `logits`, (1, classes, height, width), on a grid that spans the input.

import { clamp, range } from "./numbers.js";
import { resizedPlane } from "./planes.js";
import { Result } from "./result.js";
import { Segments } from "./segments.js";

/** @import { Decode } from "./decoders.js" */
/** @import { Layout, PhotoWindow } from "./layout.js" */
/** @import { Tensor } from "./npz.js" */
/** @typedef {{data: Float32Array, classes: number, columns: number, rows: number}} Grid Each cell's logits in turn. */

/**
 * Give each pixel its best class, and each class the probability of its surest pixel.
 * @type {Decode}
 */
export async function decodePixels(post, run, classes, layout) {
  if (!post.severity) {
    throw new Error("its segmenter has no rule for severity");
  }
  const segments = new Segments(classes, layout.photoWh, post.severity);
  const peaks = new Float32Array(classes.length);
  const [across, down] = [0, 1].map((axis) => ownSpans(layout, axis));
  for (const window of layout.windows) {
    const [logits] = await run(window);
    if (logits.dims[1] !== classes.length) {
      throw new Error(`it lists ${classes.length} classes and the model has ${logits.dims[1]}`);
    }
    const grid = shownGrid(logits, window, layout.inputWh);
    raisePeaks(peaks, grid);
    paintBestClasses(segments, grid, window.xyxy, across[window.xyxy[0]], down[window.xyxy[1]]);
  }
  return Result.ofSegments(segments, peaks);
}

/**
 * By a tile's start along an axis, what it decides: up to the middle of its overlaps, since a network errs at its edge.
 * @param {Layout} layout
 * @param {number} axis
 * @returns {Record<number, number[]>}
 */
function ownSpans({ windows, photoWh }, axis) {
  const starts = [...new Set(windows.map((window) => window.xyxy[axis]))];
  const side = windows[0].xyxy[axis + 2] - starts[0];
  const cuts = [0, ...starts.slice(1).map((start, before) => (starts[before] + side + start) >> 1), photoWh[axis]];
  return Object.fromEntries(starts.map((start, index) => [start, cuts.slice(index, index + 2)]));
}

/**
 * The logits without the padding. Where its edge cuts the grid's cells, they are first enlarged to the input.
 * @param {Tensor} logits
 * @param {PhotoWindow} window
 * @param {number[]} inputWh
 * @returns {Grid}
 */
function shownGrid(logits, { cornerXy, sizeWh }, inputWh) {
  const [, classes, height, width] = logits.dims;
  const edges = [...cornerXy, cornerXy[0] + sizeWh[0], cornerXy[1] + sizeWh[1]];
  const stride = Math.floor(inputWh[0] / width);
  const cutsCells = edges.some((edge) => edge % stride);
  const [left, top, right, bottom] = cutsCells ? edges : edges.map((edge) => edge / stride);
  const columns = right - left;
  const rows = bottom - top;
  const data = new Float32Array(rows * columns * classes);
  for (let classId = 0; classId < classes; classId++) {
    const own = { data: logits.data.subarray(classId * width * height), width, height };
    const plane = cutsCells ? resizedPlane(own, inputWh[0], inputWh[1]) : own;
    for (let y = 0; y < rows; y++) {
      for (let x = 0; x < columns; x++) {
        data[(y * columns + x) * classes + classId] = plane.data[(top + y) * plane.width + left + x];
      }
    }
  }
  return { data, classes, columns, rows };
}

/**
 * Raise each class's peak to its highest softmax over the grid.
 * @param {Float32Array} peaks
 * @param {Grid} grid
 */
function raisePeaks(peaks, { data, classes }) {
  const odds = new Float64Array(classes);
  for (let cell = 0; cell < data.length; cell += classes) {
    const highest = data[cell + bestBetween(data, classes, cell, cell, 0)];
    let total = 0;
    for (let classId = 0; classId < classes; classId++) {
      odds[classId] = Math.exp(data[cell + classId] - highest);
      total += odds[classId];
    }
    for (let classId = 0; classId < classes; classId++) {
      peaks[classId] = Math.max(peaks[classId], odds[classId] / total);
    }
  }
}

/**
 * Paint the best class of each pixel within two spans, where the grid is enlarged bilinearly over a window.
 *
 * Along a row, each logit is a straight line from one of the grid's columns to the next. So a class that is best at
 * both is best in between, and only the few other stretches are worked out pixel by pixel.
 * @param {Segments} segments
 * @param {Grid} grid
 * @param {number[]} xyxy the window
 * @param {number[]} across
 * @param {number[]} down
 */
function paintBestClasses(segments, grid, [left, top, right, bottom], [startX, endX], [startY, endY]) {
  const { classes, columns, rows } = grid;
  const cellWidth = (right - left) / columns;
  // The first pixel at or after the centre of each column.
  const firsts = range(columns).map((column) =>
    clamp(left + Math.ceil((column + 0.5) * cellWidth - 0.5), startX, endX),
  );
  const line = new Float32Array(columns * classes);
  for (let y = startY; y < endY; y++) {
    blendRows(grid, clamp(((y - top + 0.5) * rows) / (bottom - top) - 0.5, 0, rows - 1), line);
    let current = bestBetween(line, classes, 0, 0, 0);
    let runStart = startX;
    for (let column = 1; column < columns; column++) {
      const cell = column * classes;
      const next = bestBetween(line, classes, cell, cell, 0);
      if (next !== current) {
        segments.paint(y, runStart, firsts[column - 1], current);
        for (let x = firsts[column - 1]; x < firsts[column]; x++) {
          const share = (x - left + 0.5) / cellWidth + 0.5 - column;
          segments.paint(y, x, x + 1, bestBetween(line, classes, cell - classes, cell, share));
        }
        current = next;
        runStart = firsts[column];
      }
    }
    segments.paint(y, runStart, endX, current);
  }
}

/**
 * Fill `line` with the grid's row at a position between two.
 * @param {Grid} grid
 * @param {number} position
 * @param {Float32Array} line
 */
function blendRows({ data, rows }, position, line) {
  const row = Math.floor(position);
  const share = position - row;
  const above = row * line.length;
  const below = Math.min(row + 1, rows - 1) * line.length;
  for (let at = 0; at < line.length; at++) {
    line[at] = data[above + at] + share * (data[below + at] - data[above + at]);
  }
}

/**
 * The best class at a share of the way from the cell whose logits start at `first` to that at `second`.
 * @param {Float32Array} logits
 * @param {number} classes
 * @param {number} first
 * @param {number} second
 * @param {number} share
 */
function bestBetween(logits, classes, first, second, share) {
  let best = 0;
  let highest = -Infinity;
  for (let classId = 0; classId < classes; classId++) {
    const logit = logits[first + classId] + share * (logits[second + classId] - logits[first + classId]);
    if (logit > highest) {
      best = classId;
      highest = logit;
    }
  }
  return best;
}
