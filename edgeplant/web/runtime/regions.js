// The connected regions of a class map. Pixels that touch at a corner are connected.

import { boundingBox } from "./boxes.js";
import { Mask } from "./masks.js";
import { largestFirst, sum } from "./numbers.js";

/** @typedef {{y: number, start: number, end: number}} Run A stretch of one row. */

/**
 * The largest regions that some classes make together, largest first.
 * @param {{data: Uint8Array, width: number, height: number}} classMap
 * @param {number[]} classIds
 * @param {number} most
 */
export function connectedRegions(classMap, classIds, most) {
  const runs = runsOf(classMap, classIds);
  const owners = ownersOf(runs);
  /** @type {Map<number, Run[]>} */
  const byOwner = new Map();
  runs.forEach((run, index) => {
    const own = byOwner.get(owners[index]) ?? [];
    own.push(run);
    byOwner.set(owners[index], own);
  });
  const regions = Array.from(byOwner.values(), (own) => ({ own, area: sum(own.map((run) => run.end - run.start)) }));
  const largest = largestFirst(regions, (region) => region.area).slice(0, most);
  return largest.map((region) => maskOfRuns(region.own));
}

/**
 * @param {{data: Uint8Array, width: number, height: number}} classMap
 * @param {number[]} classIds
 */
function runsOf({ data, width, height }, classIds) {
  const wanted = Uint8Array.from({ length: 256 }, (_, classId) => Number(classIds.includes(classId)));
  /** @type {Run[]} */
  const runs = [];
  for (let y = 0; y < height; y++) {
    const row = y * width;
    for (let x = 0; x < width; x++) {
      if (wanted[data[row + x]]) {
        const start = x;
        while (x < width && wanted[data[row + x]]) {
          x++;
        }
        runs.push({ y, start, end: x });
      }
    }
  }
  return runs;
}

/**
 * For each run, the index of the first run of its region.
 * @param {Run[]} runs
 */
function ownersOf(runs) {
  const parents = runs.map((_, index) => index);
  const rootOf = (/** @type {number} */ index) => {
    while (parents[index] !== index) {
      parents[index] = parents[parents[index]];
      index = parents[index];
    }
    return index;
  };
  let first = 0; // the first run that this one, or a later one, can touch from above
  runs.forEach(({ y, start, end }, index) => {
    while (runs[first].y < y - 1 || (runs[first].y === y - 1 && runs[first].end < start)) {
      first++;
    }
    for (let above = first; runs[above].y === y - 1 && runs[above].start <= end; above++) {
      const roots = [rootOf(above), rootOf(index)];
      parents[Math.max(...roots)] = Math.min(...roots);
    }
  });
  return runs.map((_, index) => rootOf(index));
}

/** @param {Run[]} runs */
function maskOfRuns(runs) {
  const xyxy = boundingBox(runs.map(({ y, start, end }) => [start, y, end, y + 1]));
  return new Mask(xyxy, (data, width) => {
    for (const { y, start, end } of runs) {
      const row = (y - xyxy[1]) * width - xyxy[0];
      data.fill(1, row + start, row + end);
    }
  });
}
