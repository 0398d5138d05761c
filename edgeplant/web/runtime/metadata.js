// Takes a photo's orientation and colour profile out of its file. Browsers differ in which of them they apply, and the
// Python runtime turns every photo and applies no profile.

import { contentsOf, splitJpeg } from "./jpeg-headers.js";

/** @import { Jpeg } from "./jpeg-headers.js" */

/**
 * @typedef {object} BareFile
 * @property {Uint8Array[]} parts the file without its metadata
 * @property {number} orientation the EXIF value, 1 to 8, that turns the stored pixels upright
 * @property {boolean} hasAlpha it is a PNG or WebP that may have some
 * @property {Jpeg} [jpeg]
 */

const ORIENTATION_TAG = 0x0112;
const EXIF_OR_XMP = 0xe1;
const ICC_PROFILE = 0xe2;
const EXIF_PREFIX = "Exif\0\0";
const PNG_METADATA = ["eXIf", "iCCP", "gAMA", "cHRM", "sRGB", "cICP", "tRNS", "iTXt"];
const PNG_ALPHA_BIT = 4;
const WEBP_ALPHA_FLAG = 0x10;
const WEBP_METADATA_FLAGS = 0x2c;

/**
 * It may change `bytes`. A file of another kind is left to the browser, which turns AVIF and HEIC as Python does.
 * @param {Uint8Array} bytes
 * @returns {BareFile}
 */
export function withoutMetadata(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xd8) {
    return bareJpeg(bytes);
  }
  if (textAt(bytes, 1, 3) === "PNG") {
    return barePng(bytes);
  }
  if (textAt(bytes, 0, 4) === "RIFF" && textAt(bytes, 8, 4) === "WEBP") {
    return bareWebp(bytes);
  }
  return { parts: [bytes], orientation: 1, hasAlpha: false };
}

/**
 * @param {Uint8Array} bytes
 * @returns {BareFile}
 */
function bareJpeg(bytes) {
  const jpeg = splitJpeg(bytes);
  const kept = jpeg.segments.filter((segment) => segment[1] !== EXIF_OR_XMP && segment[1] !== ICC_PROFILE);
  const notes = contentsOf(jpeg.segments, [EXIF_OR_XMP]);
  const exif = notes.find((note) => textAt(note, 0, EXIF_PREFIX.length) === EXIF_PREFIX);
  const parts = [bytes.subarray(0, 2), ...kept, jpeg.scan];
  return { parts, orientation: orientationOf(exif, notes), hasAlpha: false, jpeg };
}

/**
 * @param {Uint8Array} bytes
 * @returns {BareFile}
 */
function barePng(bytes) {
  const view = viewOf(bytes);
  const parts = [bytes.subarray(0, 8)];
  const notes = [];
  let exif;
  let hasPixels = false;
  for (let at = 8, kind = ""; kind !== "IEND" && at < bytes.length;) {
    const end = at + 12 + (at + 4 <= bytes.length ? view.getUint32(at) : 0);
    if (end > bytes.length) {
      throw new Error("the PNG is damaged or cut short");
    }
    kind = textAt(bytes, at + 4, 4);
    hasPixels ||= kind === "IDAT"; // Python reads no metadata that comes after them
    if (!PNG_METADATA.includes(kind)) {
      parts.push(bytes.subarray(at, end));
    } else if (kind === "eXIf" && !hasPixels) {
      exif = bytes.subarray(at + 8, end - 4);
    } else if (kind === "iTXt" && !hasPixels) {
      notes.push(bytes.subarray(at + 8, end - 4));
    }
    at = end;
  }
  const hasAlpha = Boolean(bytes[25] & PNG_ALPHA_BIT);
  return { parts, orientation: orientationOf(exif, notes), hasAlpha };
}

/**
 * Its metadata stays in place, under a name that means nothing to a decoder.
 * @param {Uint8Array} bytes
 * @returns {BareFile}
 */
function bareWebp(bytes) {
  const view = viewOf(bytes);
  const notes = [];
  let exif;
  let hasAlpha = textAt(bytes, 12, 4) === "VP8L";
  for (let at = 12; at + 8 < bytes.length;) {
    const kind = textAt(bytes, at, 4);
    const size = view.getUint32(at + 4, true);
    const content = bytes.subarray(at + 8, at + 8 + size);
    if (kind === "VP8X") {
      hasAlpha = Boolean(content[0] & WEBP_ALPHA_FLAG);
      content[0] &= ~WEBP_METADATA_FLAGS;
    } else if (kind === "EXIF") {
      exif = content;
    } else if (kind === "XMP ") {
      notes.push(content);
    }
    if (kind === "EXIF" || kind === "ICCP" || kind === "XMP ") {
      bytes.set(new TextEncoder().encode("JUNK"), at);
    }
    at += 8 + size + (size % 2);
  }
  return { parts: [bytes], orientation: orientationOf(exif, notes), hasAlpha };
}

/**
 * The orientation that EXIF gives, or else XMP, as Pillow reads it.
 * @param {Uint8Array | undefined} exif
 * @param {Uint8Array[]} notes which may hold XMP
 */
function orientationOf(exif, notes) {
  const fromXmp = () => {
    const text = notes.map((note) => new TextDecoder().decode(note)).join("");
    return Number(/tiff:Orientation(?:="|>)(\d)/.exec(text)?.[1]);
  };
  const orientation = (exif && exifOrientation(exif)) ?? fromXmp();
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

/**
 * Null if the tag is absent, or the EXIF is damaged.
 * @param {Uint8Array} exif
 */
function exifOrientation(exif) {
  const tiff = textAt(exif, 0, EXIF_PREFIX.length) === EXIF_PREFIX ? exif.subarray(EXIF_PREFIX.length) : exif;
  const view = viewOf(tiff);
  const isLittleEndian = textAt(tiff, 0, 2) === "II";
  const directory = tiff.length < 8 ? Infinity : view.getUint32(4, isLittleEndian);
  if (directory + 2 > tiff.length) {
    return null;
  }
  const end = Math.min(directory + 2 + 12 * view.getUint16(directory, isLittleEndian), tiff.length);
  for (let entry = directory + 2; entry + 12 <= end; entry += 12) {
    if (view.getUint16(entry, isLittleEndian) === ORIENTATION_TAG) {
      const isLong = view.getUint16(entry + 2, isLittleEndian) === 4;
      return isLong ? view.getUint32(entry + 8, isLittleEndian) : view.getUint16(entry + 8, isLittleEndian);
    }
  }
  return null;
}

/** @param {Uint8Array} bytes */
function viewOf(bytes) {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/**
 * @param {Uint8Array} bytes
 * @param {number} start
 * @param {number} length
 */
function textAt(bytes, start, length) {
  return String.fromCharCode(...bytes.subarray(start, start + length));
}
