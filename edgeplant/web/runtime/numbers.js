// Arithmetic as Python and numpy do it.

/**
 * Round a half to the even neighbour, as Python and OpenCV do and `Math.round` does not.
 * @param {number} value
 */
export function roundEven(value) {
  const rounded = Math.round(value);
  return rounded - value === 0.5 && rounded % 2 !== 0 ? rounded - 1 : rounded;
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** @param {ArrayLike<number>} values */
export function sum(values) {
  let total = 0;
  for (let index = 0; index < values.length; index++) {
    total += values[index];
  }
  return total;
}

/**
 * The index of the first of the largest values.
 * @param {ArrayLike<number>} values
 */
export function argmax(values) {
  let best = 0;
  for (let index = 1; index < values.length; index++) {
    if (values[index] > values[best]) {
      best = index;
    }
  }
  return best;
}

/**
 * The whole numbers from 0 up to, and without, `count`.
 * @param {number} count
 */
export function range(count) {
  return Array.from({ length: count }, (_, index) => index);
}

/**
 * A sorted copy, in which items with equal keys keep their order.
 * @template T
 * @param {readonly T[]} items
 * @param {(item: T) => number} key
 */
export function largestFirst(items, key) {
  return [...items].sort((first, second) => key(second) - key(first));
}

/**
 * Mirror an index at both ends of an axis without repeating the end, as OpenCV's default border does.
 * @param {number} index
 * @param {number} length
 */
export function mirrored(index, length) {
  if (length === 1) {
    return 0;
  }
  const period = 2 * (length - 1);
  const phase = Math.abs(index) % period;
  return phase < length ? phase : period - phase;
}
