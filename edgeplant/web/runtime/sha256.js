// SHA-256 (FIPS 180-4). A page on plain http has no `crypto.subtle`.

const BLOCK_BYTES = 64;
const PRIMES = firstPrimes(64);
const FIRST_STATE = Int32Array.from(PRIMES.slice(0, 8), (prime) => fractionBits(Math.sqrt(prime)));
const ROUND_CONSTANTS = Int32Array.from(PRIMES, (prime) => fractionBits(Math.cbrt(prime)));

/**
 * The hash in hexadecimal digits.
 * @param {Uint8Array} bytes
 */
export function sha256(bytes) {
  const whole = bytes.length - (bytes.length % BLOCK_BYTES);
  // What is left, a set bit, zeros, and in the last 8 bytes the number of bits.
  const tail = new Uint8Array(bytes.length - whole < BLOCK_BYTES - 8 ? BLOCK_BYTES : 2 * BLOCK_BYTES);
  tail.set(bytes.subarray(whole));
  tail[bytes.length - whole] = 0x80;
  new DataView(tail.buffer).setBigUint64(tail.length - 8, BigInt(bytes.length * 8));

  const state = FIRST_STATE.slice();
  absorb(state, new DataView(bytes.buffer, bytes.byteOffset, whole));
  absorb(state, new DataView(tail.buffer));
  return Array.from(state, (word) => (word >>> 0).toString(16).padStart(8, "0")).join("");
}

/**
 * @param {Int32Array} state
 * @param {DataView} blocks
 */
function absorb(state, blocks) {
  const words = new Int32Array(64);
  for (let start = 0; start < blocks.byteLength; start += BLOCK_BYTES) {
    for (let index = 0; index < 16; index++) {
      words[index] = blocks.getInt32(start + 4 * index);
    }
    for (let index = 16; index < 64; index++) {
      const early = words[index - 15];
      const late = words[index - 2];
      const mixedEarly = rotated(early, 7) ^ rotated(early, 18) ^ (early >>> 3);
      const mixedLate = rotated(late, 17) ^ rotated(late, 19) ^ (late >>> 10);
      words[index] = words[index - 16] + mixedEarly + words[index - 7] + mixedLate;
    }
    let a = state[0];
    let b = state[1];
    let c = state[2];
    let d = state[3];
    let e = state[4];
    let f = state[5];
    let g = state[6];
    let h = state[7];
    for (let round = 0; round < 64; round++) {
      const choice = (e & f) ^ (~e & g);
      const majority = (a & b) ^ (a & c) ^ (b & c);
      const mixedE = rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25);
      const mixedA = rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22);
      const carried = (h + mixedE + choice + ROUND_CONSTANTS[round] + words[round]) | 0;
      h = g;
      g = f;
      f = e;
      e = (d + carried) | 0;
      d = c;
      c = b;
      b = a;
      a = (carried + mixedA + majority) | 0;
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
    state[4] += e;
    state[5] += f;
    state[6] += g;
    state[7] += h;
  }
}

/**
 * @param {number} word
 * @param {number} bits
 */
function rotated(word, bits) {
  return (word >>> bits) | (word << (32 - bits));
}

/**
 * The first 32 bits after the point.
 * @param {number} value
 */
function fractionBits(value) {
  return Math.floor((value % 1) * 2 ** 32);
}

/** @param {number} count */
function firstPrimes(count) {
  /** @type {number[]} */
  const primes = [];
  for (let number = 2; primes.length < count; number++) {
    if (primes.every((prime) => number % prime)) {
      primes.push(number);
    }
  }
  return primes;
}
