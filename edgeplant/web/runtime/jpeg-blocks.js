// Reads a JPEG's scan block by block (ITU T.81, annex F), and turns each block of 8x8 into 8x8 samples or fewer.

import { range } from "./numbers.js";

/** @import { Component } from "./jpeg-headers.js" */

/**
 * @typedef {object} Samples One component, decoded.
 * @property {Uint8ClampedArray} data
 * @property {number} stride
 * @property {number} side how many samples each side of a block gives: 8, 4, 2 or 1
 */

const FIRST_RESTART = 0xd0;
const LAST_RESTART = 0xd7;
const SIXTEEN_ZEROS = 0xf0;
const SPARE_BYTES = 512; // more than a block can take, so that the end need only be looked for between blocks

// The inverse DCT at each size: for the first half of the samples, the weight of each frequency. The second half
// mirrors it. These are the whole numbers that libjpeg's factors come to, on which its rounding depends.
const HALF_TRANSFORMS = {
  8: [
    [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
    [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
    [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
    [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
  ],
  4: [
    [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
    [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
  ],
  2: [[32768, 29692, 0, -10426, 0, 6967, 0, -5906]],
  1: [[65536, 0, 0, 0, 0, 0, 0, 0]],
};
const TRANSFORMS = new Map(
  Object.entries(HALF_TRANSFORMS).map(([side, half]) => {
    const mirror = half.map((weights) => weights.map((weight, frequency) => (frequency % 2 ? -weight : weight)));
    return [Number(side), Int32Array.from([...half, ...mirror.reverse()].flat())];
  }),
);
// The place in its block, row by row, of each coefficient in the order of the scan: to and fro along the diagonals.
const ZIGZAG = Uint8Array.from(range(64)).sort((first, second) => {
  const [diagonal, other] = [first, second].map((place) => (place >> 3) + (place & 7));
  return diagonal - other || (diagonal % 2 ? first - second : second - first);
});

/** The scan does not decode cleanly. */
export class ScanError extends Error {}

/** A scan's bits, without the bytes that are stuffed between them. */
export class BitReader {
  position = 0;
  /** @type {number[]} The bit at which each restart interval after the first begins. */
  #restarts = [];
  #restartsPassed = 0;

  /** @param {Uint8Array} scan */
  constructor(scan) {
    const bytes = new Uint8Array(scan.length + SPARE_BYTES);
    let length = 0;
    for (let at = 0; at < scan.length; at++) {
      if (scan[at] !== 0xff) {
        bytes[length++] = scan[at];
      } else if (scan[at + 1] === 0) {
        bytes[length++] = scan[at++];
      } else if (scan[at + 1] >= FIRST_RESTART && scan[at + 1] <= LAST_RESTART) {
        this.#restarts.push(8 * length);
        at++;
      } else if (scan[at + 1] !== 0xff) {
        break;
      }
    }
    this.view = new DataView(bytes.buffer);
    this.end = 8 * length;
  }

  restart() {
    const next = this.#restarts[this.#restartsPassed++] ?? -1;
    if (next < this.position) {
      throw new ScanError();
    }
    this.position = next;
  }

  /** @param {Uint16Array} codes */
  symbol(codes) {
    const entry = codes[this.#nextBits() >>> 16];
    if (entry === 0) {
      throw new ScanError();
    }
    this.position += entry >> 8;
    return entry & 255;
  }

  /**
   * A coefficient of this many bits, from 1 to 15. It is negative if the first of them is 0.
   * @param {number} count
   */
  signed(count) {
    const bits = this.#nextBits();
    this.position += count;
    return (bits >>> (32 - count)) + ((~bits >> 31) & (1 - (1 << count)));
  }

  /** At least 25 bits, at the top of 32. */
  #nextBits() {
    return this.view.getInt32(this.position >>> 3) << (this.position & 7);
  }
}

/** Decodes the blocks of one component into its samples. */
export class BlockReader {
  /** The latest block's mean, from which the next one's is counted. */
  dc = 0;
  #component;
  #samples;
  #weights;
  #bits; // that the weights have beyond those for 8 samples
  #columns = new Int32Array(64); // the block, once it is transformed downwards

  /**
   * @param {Component} component
   * @param {Samples} samples
   */
  constructor(component, samples) {
    this.#component = component;
    this.#samples = samples;
    this.#weights = /** @type {Int32Array} */ (TRANSFORMS.get(samples.side));
    this.#bits = Math.log2(8 / samples.side) | 0;
  }

  /**
   * Read the blocks that this component has in the unit at a column and row.
   * @param {BitReader} reader
   * @param {number} column
   * @param {number} row
   */
  readUnit(reader, column, row) {
    const { across, down } = this.#component;
    const { side, stride } = this.#samples;
    for (let y = row * down; y < (row + 1) * down; y++) {
      for (let x = column * across; x < (column + 1) * across; x++) {
        this.#readBlock(reader);
        this.#writeSamples(side * (y * stride + x));
      }
    }
  }

  /**
   * Each coefficient is transformed downwards as it comes, so that the many zeros cost nothing.
   * @param {BitReader} reader
   */
  #readBlock(reader) {
    const { steps, dcCodes, acCodes } = this.#component;
    const dcBits = reader.symbol(dcCodes) & 15;
    this.dc += dcBits ? reader.signed(dcBits) : 0;
    this.#add(0, this.dc * steps[0]);
    for (let index = 1; index < 64; index++) {
      const symbol = reader.symbol(acCodes);
      if (symbol & 15) {
        index = Math.min(index + (symbol >> 4), 63);
        this.#add(ZIGZAG[index], reader.signed(symbol & 15) * steps[index]);
      } else if (symbol === SIXTEEN_ZEROS) {
        index += 15;
      } else {
        break;
      }
    }
    if (reader.position > reader.end) {
      throw new ScanError();
    }
  }

  /**
   * @param {number} place
   * @param {number} coefficient
   */
  #add(place, coefficient) {
    const columns = this.#columns;
    const weights = this.#weights;
    for (let row = 0; row < 8 * this.#samples.side; row += 8) {
      columns[row + (place & 7)] += Math.imul(weights[row + (place >> 3)], coefficient);
    }
  }

  /**
   * Transform the block across, and clear it for the next.
   * @param {number} start
   */
  #writeSamples(start) {
    const { data, side, stride } = this.#samples;
    const columns = this.#columns;
    const weights = this.#weights;
    const firstShift = 11 + this.#bits;
    const secondShift = 18 + this.#bits;
    for (let y = 0; y < side; y++) {
      let used = 0; // the frequencies up to the last that is not 0
      for (let frequency = 0; frequency < 8; frequency++) {
        const rounded = (columns[8 * y + frequency] + (1 << (firstShift - 1))) >> firstShift;
        columns[8 * y + frequency] = rounded;
        used = rounded ? frequency + 1 : used;
      }
      for (let x = 0; x < side; x++) {
        let total = 1 << (secondShift - 1);
        for (let frequency = 0; frequency < used; frequency++) {
          total = (total + Math.imul(weights[8 * x + frequency], columns[8 * y + frequency])) | 0;
        }
        data[start + y * stride + x] = (total >> secondShift) + 128;
      }
      for (let frequency = 0; frequency < used; frequency++) {
        columns[8 * y + frequency] = 0;
      }
    }
  }
}
