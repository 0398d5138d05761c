// The segments that come before a JPEG's compressed picture (ITU T.81, annex B).

import { sum } from "./numbers.js";

/**
 * @typedef {object} Jpeg
 * @property {Uint8Array[]} segments each with its marker and length; the last starts the first scan
 * @property {Uint8Array} scan all that follows them
 * @property {number} width as stored
 * @property {number} height
 * @property {number} componentCount
 */

/**
 * @typedef {object} Component Luma, or one of the two chromas.
 * @property {number} across its blocks in each unit of the scan
 * @property {number} down
 * @property {Uint8Array} steps of its quantization, in zigzag order
 * @property {Uint16Array} dcCodes see `codeTable`
 * @property {Uint16Array} acCodes
 */

const SEQUENTIAL_FRAMES = [0xc0, 0xc1];
const PROGRESSIVE_FRAME = 0xc2;
const HUFFMAN_TABLES = 0xc4;
const END_OF_IMAGE = 0xd9;
const START_OF_SCAN = 0xda;
const QUANTIZATION_TABLES = 0xdb;
const RESTART_INTERVAL = 0xdd;
const ADOBE = 0xee;
const RED_ID = "R".charCodeAt(0);

/**
 * @param {Uint8Array} bytes
 * @returns {Jpeg}
 */
export function splitJpeg(bytes) {
  const segments = [];
  let at = 2;
  while (at + 4 < bytes.length && segments.at(-1)?.[1] !== START_OF_SCAN) {
    if (bytes[at] !== 0xff || bytes[at + 1] === 0xff || bytes[at + 1] === 0) {
      at++; // some cameras leave bytes between the segments
    } else {
      const end = at + 2 + wordAt(bytes, at + 2);
      segments.push(bytes.subarray(at, end));
      at = end;
    }
  }
  const scan = bytes.subarray(at);
  const [frame] = contentsOf(segments, [...SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME]);
  // Without the end, a browser would show the part that has come, above a blank.
  if (!frame || !hasEnd(scan)) {
    throw new Error("the JPEG is damaged or cut short");
  }
  return { segments, scan, width: wordAt(frame, 3), height: wordAt(frame, 1), componentCount: frame[5] };
}

/**
 * How the scan is coded, or null unless it is as cameras write it: one sequential scan of grey or YCbCr, in 8 bits.
 * @param {Jpeg} jpeg
 * @returns {{components: Component[], restartInterval: number} | null}
 */
export function cameraCoding({ segments, componentCount }) {
  const [frame] = contentsOf(segments, SEQUENTIAL_FRAMES);
  const [scan] = contentsOf(segments, [START_OF_SCAN]);
  if (frame?.[0] !== 8 || scan?.[0] !== componentCount || ![1, 3].includes(componentCount)) {
    return null;
  }
  const isRgb = frame[6] === RED_ID || contentsOf(segments, [ADOBE]).some((adobe) => adobe[11] === 0);
  if (isRgb) {
    return null;
  }
  const allSteps = quantizationTables(segments);
  const allCodes = huffmanTables(segments);
  const components = [];
  for (let index = 0; index < componentCount; index++) {
    const [id, sampling, stepsNumber] = frame.subarray(6 + 3 * index);
    const [scannedId, codeNumbers] = scan.subarray(1 + 2 * index);
    const steps = allSteps.get(stepsNumber);
    const dcCodes = allCodes.get(codeNumbers >> 4);
    const acCodes = allCodes.get(0x10 | (codeNumbers & 15));
    const [across, down] = componentCount === 1 ? [1, 1] : [sampling >> 4, sampling & 15];
    if (scannedId !== id || !steps || !dcCodes || !acCodes || ![across, down].every((n) => [1, 2, 4].includes(n))) {
      return null;
    }
    components.push({ across, down, steps, dcCodes, acCodes });
  }
  const restart = contentsOf(segments, [RESTART_INTERVAL]).at(-1);
  return { components, restartInterval: restart ? wordAt(restart, 0) : 0 };
}

/**
 * Those of 8 bits, by their numbers.
 * @param {Uint8Array[]} segments
 */
function quantizationTables(segments) {
  /** @type {Map<number, Uint8Array>} */
  const tables = new Map();
  for (const content of contentsOf(segments, [QUANTIZATION_TABLES])) {
    for (let at = 0; at + 65 <= content.length && content[at] < 16; at += 65) {
      tables.set(content[at], content.subarray(at + 1, at + 65));
    }
  }
  return tables;
}

/**
 * By the byte that gives their class and number.
 * @param {Uint8Array[]} segments
 */
function huffmanTables(segments) {
  /** @type {Map<number, Uint16Array>} */
  const tables = new Map();
  for (const content of contentsOf(segments, [HUFFMAN_TABLES])) {
    for (let at = 0; at + 17 <= content.length;) {
      const counts = content.subarray(at + 1, at + 17);
      const end = at + 17 + sum(counts);
      tables.set(content[at], codeTable(counts, content.subarray(at + 17, end)));
      at = end;
    }
  }
  return tables;
}

/**
 * For any 16 bits, the code that they start with: its length in the upper byte and its symbol in the lower, or else 0.
 * @param {Uint8Array} counts of the codes of each length
 * @param {Uint8Array} symbols
 */
function codeTable(counts, symbols) {
  const table = new Uint16Array(1 << 16);
  let start = 0;
  let next = 0;
  counts.forEach((count, index) => {
    const span = 1 << (15 - index);
    for (const symbol of symbols.subarray(next, next + count)) {
      table.fill(((index + 1) << 8) | symbol, start, start + span);
      start += span;
    }
    next += count;
  });
  return table;
}

/**
 * @param {Uint8Array[]} segments
 * @param {number[]} markers
 */
export function contentsOf(segments, markers) {
  return segments.filter((segment) => markers.includes(segment[1])).map((segment) => segment.subarray(4));
}

/** @param {Uint8Array} scan */
function hasEnd(scan) {
  let at = scan.lastIndexOf(END_OF_IMAGE);
  while (at > 0 && scan[at - 1] !== 0xff) {
    at = scan.lastIndexOf(END_OF_IMAGE, at - 1);
  }
  return at > 0;
}

/**
 * @param {Uint8Array} bytes
 * @param {number} at
 */
function wordAt(bytes, at) {
  return (bytes[at] << 8) | bytes[at + 1];
}
