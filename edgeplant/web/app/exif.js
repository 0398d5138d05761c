// When and where a JPEG says that it was taken.

const HEAD_BYTES = 1 << 18;
const JPEG = 0xffd8;
const APP1 = 0xffe1;
const EXIF = 0x45786966; // "Exif"
const LITTLE_ENDIAN = 0x4949; // "II"
const TAGS = { exif: 0x8769, gps: 0x8825, taken: 0x9003, zone: 0x9011, latitude: 2, longitude: 4, status: 9 };

/**
 * @param {Blob} file
 * @returns {Promise<{timeMs: number | null, place: import("./place.js").Place | null}>}
 */
export async function readExif(file) {
  const head = new DataView(await file.slice(0, HEAD_BYTES).arrayBuffer());
  try {
    const tags = firstDirectory(head);
    return { timeMs: timeOf(tags?.directory(TAGS.exif)), place: placeOf(tags?.directory(TAGS.gps)) };
  } catch (error) {
    if (error instanceof RangeError) {
      return { timeMs: null, place: null }; // its tags point outside the file
    }
    throw error;
  }
}

/** @param {DataView} head */
function firstDirectory(head) {
  if (head.getUint16(0) !== JPEG) {
    return null;
  }
  for (let at = 2; head.getUint8(at) === 0xff; at += 2 + head.getUint16(at + 2)) {
    if (head.getUint16(at) === APP1 && head.getUint32(at + 4) === EXIF) {
      const tiff = new DataView(head.buffer, at + 10);
      const isLittle = tiff.getUint16(0) === LITTLE_ENDIAN;
      return new Directory(tiff, isLittle, tiff.getUint32(4, isLittle));
    }
  }
  return null;
}

/** A TIFF directory: a count, and twelve bytes for each tag. */
class Directory {
  /**
   * @param {DataView} tiff
   * @param {boolean} isLittle
   * @param {number} start
   */
  constructor(tiff, isLittle, start) {
    this.tiff = tiff;
    this.isLittle = isLittle;
    /** @type {Map<number, number>} */
    this.offsets = new Map();
    for (let index = 0; index < tiff.getUint16(start, isLittle); index++) {
      const at = start + 2 + 12 * index;
      this.offsets.set(tiff.getUint16(at, isLittle), at);
    }
  }

  /** @param {number} at */
  uint32(at) {
    return this.tiff.getUint32(at, this.isLittle);
  }

  /** @param {number} tag */
  directory(tag) {
    const at = this.offsets.get(tag);
    return at === undefined ? undefined : new Directory(this.tiff, this.isLittle, this.uint32(at + 8));
  }

  /** @param {number} tag */
  text(tag) {
    const at = this.offsets.get(tag);
    if (at === undefined) {
      return "";
    }
    const length = this.uint32(at + 4);
    const start = length <= 4 ? at + 8 : this.uint32(at + 8);
    const bytes = new Uint8Array(this.tiff.buffer, this.tiff.byteOffset + start, length);
    return new TextDecoder().decode(bytes).replaceAll("\0", "").trim();
  }

  /**
   * Add up degrees, minutes and seconds. Some phones write a part that they do not use as 0/0.
   * @param {number} tag whose hemisphere is in the tag before it
   */
  degrees(tag) {
    const at = this.offsets.get(tag);
    const hemisphere = this.text(tag - 1).toUpperCase();
    if (at === undefined || !/^[NSEW]/.test(hemisphere)) {
      return NaN;
    }
    const start = this.uint32(at + 8);
    const [whole, minutes, seconds] = [0, 8, 16].map(
      (part) => this.uint32(start + part) / this.uint32(start + part + 4),
    );
    return (/^[SW]/.test(hemisphere) ? -1 : 1) * (whole + (minutes || 0) / 60 + (seconds || 0) / 3600);
  }
}

/**
 * A time that names no zone is in the phone's.
 * @param {Directory} [tags]
 */
function timeOf(tags) {
  const taken = tags?.text(TAGS.taken).match(/^(\d{4}):(\d\d):(\d\d) (\d\d:\d\d:\d\d)/);
  if (!taken) {
    return null;
  }
  const [, year, month, day, clock] = taken;
  const zone = tags?.text(TAGS.zone).match(/^[+-]\d\d:\d\d$/)?.[0] ?? "";
  const timeMs = Date.parse(`${year}-${month}-${day}T${clock}${zone}`);
  return timeMs > 0 ? timeMs : null;
}

/** @param {Directory} [tags] */
function placeOf(tags) {
  if (tags === undefined || tags.text(TAGS.status) === "V") {
    return null;
  }
  const latitude = tags.degrees(TAGS.latitude);
  const longitude = tags.degrees(TAGS.longitude);
  const isOnEarth = Math.abs(latitude) <= 90 && Math.abs(longitude) <= 180;
  const hasFix = latitude !== 0 || longitude !== 0;
  return isOnEarth && hasFix ? { latitude, longitude, accuracyM: null } : null;
}
