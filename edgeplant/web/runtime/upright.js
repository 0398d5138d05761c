// Turns stored pixels upright by their EXIF orientation, block by block as they are decoded.

const OPAQUE = 0xff000000;
// The orientations that mirror the stored columns, and the stored rows, before any swap of the two.
const MIRRORS_COLUMNS = [2, 3, 7, 8];
const MIRRORS_ROWS = [3, 4, 6, 7];

/** @param {number} orientation */
export function swapsSides(orientation) {
  return orientation >= 5;
}

export class UprightPixels {
  // Where the first stored pixel goes, and how far from it the next in its row and the next in its column.
  #origin = 0;
  #across = 0;
  #down = 0;

  /**
   * @param {number} columns as stored
   * @param {number} rows
   * @param {number} orientation
   */
  constructor(columns, rows, orientation) {
    const [width, height] = swapsSides(orientation) ? [rows, columns] : [columns, rows];
    this.pixels = { data: new Uint8ClampedArray(4 * width * height), width, height };
    [this.#across, this.#down] = swapsSides(orientation) ? [width, 1] : [1, width];
    if (MIRRORS_COLUMNS.includes(orientation)) {
      this.#origin += (columns - 1) * this.#across;
      this.#across *= -1;
    }
    if (MIRRORS_ROWS.includes(orientation)) {
      this.#origin += (rows - 1) * this.#down;
      this.#down *= -1;
    }
  }

  /**
   * Put a block of stored RGBA in its place, and make it opaque.
   * @param {{data: Uint8ClampedArray, width: number, height: number}} block
   * @param {number} left
   * @param {number} top
   */
  place({ data, width, height }, left, top) {
    const source = new Int32Array(data.buffer);
    const target = new Int32Array(this.pixels.data.buffer);
    const across = this.#across;
    for (let y = 0; y < height; y++) {
      let to = this.#origin + left * across + (top + y) * this.#down;
      for (let x = 0; x < width; x++, to += across) {
        target[to] = source[y * width + x] | OPAQUE;
      }
    }
  }
}
