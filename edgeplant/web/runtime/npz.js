// Reads numpy's .npz files, which are zip archives of .npy arrays.

/** @typedef {{data: Float32Array, dims: readonly number[]}} Tensor */

const DIRECTORY_END_BYTES = 22; // numpy writes no comment after it
const DIRECTORY_END = 0x06054b50;
const STORED = 0;

/** @type {Record<string, {bytes: number, read: (view: DataView, at: number) => number}>} */
const ELEMENTS = {
  "|u1": { bytes: 1, read: (view, at) => view.getUint8(at) },
  "<i4": { bytes: 4, read: (view, at) => view.getInt32(at, true) },
  "<i8": { bytes: 8, read: (view, at) => Number(view.getBigInt64(at, true)) },
  "<f2": { bytes: 2, read: (view, at) => halfFloat(view.getUint16(at, true)) },
  "<f4": { bytes: 4, read: (view, at) => view.getFloat32(at, true) },
};

/**
 * Every array by its name, as floats.
 * @param {Uint8Array} bytes
 */
export async function readNpz(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const short = (/** @type {number} */ at) => view.getUint16(at, true);
  const long = (/** @type {number} */ at) => view.getUint32(at, true);
  const end = bytes.length - DIRECTORY_END_BYTES;
  if (end < 0 || long(end) !== DIRECTORY_END) {
    throw new Error("it is not an .npz file");
  }
  /** @type {Map<string, Tensor>} */
  const arrays = new Map();
  let entry = long(end + 16);
  for (let left = short(end + 10); left > 0; left--) {
    const nameEnd = entry + 46 + short(entry + 28);
    const name = new TextDecoder().decode(bytes.subarray(entry + 46, nameEnd));
    const header = long(entry + 42);
    const start = header + 30 + short(header + 26) + short(header + 28);
    const packed = bytes.slice(start, start + long(entry + 20));
    arrays.set(
      name.replace(/\.npy$/, ""),
      readNpy(short(entry + 10) === STORED ? packed.buffer : await inflated(packed)),
    );
    entry = nameEnd + short(entry + 30) + short(entry + 32);
  }
  return arrays;
}

/** @param {Uint8Array<ArrayBuffer>} packed */
function inflated(packed) {
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate-raw"))).arrayBuffer();
}

/**
 * @param {ArrayBuffer} buffer
 * @returns {Tensor}
 */
function readNpy(buffer) {
  const view = new DataView(buffer);
  const start = 10 + view.getUint16(8, true);
  const header = new TextDecoder().decode(buffer.slice(10, start));
  const [, type, shape] = /'descr': '(...)', 'fortran_order': False, 'shape': \((.*)\)/.exec(header) ?? [];
  if (!Object.hasOwn(ELEMENTS, type)) {
    throw new Error(`it has an array of the form ${header.trim()}`);
  }
  const { bytes, read } = ELEMENTS[type];
  const dims = Array.from(shape.matchAll(/\d+/g), Number);
  const data = new Float32Array(dims.reduce((size, side) => size * side, 1));
  for (let index = 0; index < data.length; index++) {
    data[index] = read(view, start + index * bytes);
  }
  return { data, dims };
}

/** @param {number} bits */
function halfFloat(bits) {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) {
    return fraction ? NaN : sign * Infinity;
  }
  return exponent ? sign * (1 + fraction) * 2 ** (exponent - 15) : sign * fraction * 2 ** -14;
}
