// Writes a ZIP without compression, which JPEGs do not need. It refers to the photos where they lie on disk.

const VERSION = 20;
const UTF8_NAMES = 0x800;
const CRC_OF_BYTE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) {
    crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  }
  return crc;
});

/**
 * @param {Map<string, Blob>} files by their paths; under 65,536 of them, and under 4 GB in all
 * @param {(share: number) => void} onProgress
 */
export async function zip(files, onProgress) {
  const modified = dosTime(new Date());
  /** @type {BlobPart[]} */
  const members = [];
  /** @type {BlobPart[]} */
  const directory = [];
  let offset = 0;
  let done = 0;
  for (const [path, contents] of files) {
    const name = new TextEncoder().encode(path);
    const crc = crc32(new Uint8Array(await contents.arrayBuffer()));
    const description = [
      ...[VERSION, UTF8_NAMES, 0].flatMap(uint16),
      ...[modified, crc, contents.size, contents.size].flatMap(uint32),
      ...[name.length, 0].flatMap(uint16),
    ];
    const header = Uint8Array.of(...uint32(0x04034b50), ...description, ...name);
    members.push(header, contents);
    const noCommentOrAttributes = new Uint8Array(10);
    const listed = [...uint16(VERSION), ...description, ...noCommentOrAttributes, ...uint32(offset)];
    directory.push(Uint8Array.of(...uint32(0x02014b50), ...listed, ...name));
    offset += header.length + contents.size;
    onProgress(++done / files.size);
  }
  const listing = new Blob(directory);
  const counts = [0, 0, files.size, files.size].flatMap(uint16);
  const end = Uint8Array.of(...uint32(0x06054b50), ...counts, ...uint32(listing.size), ...uint32(offset), ...uint16(0));
  return new Blob([...members, listing, end], { type: "application/zip" });
}

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  let crc = -1;
  for (let index = 0; index < bytes.length; index++) {
    crc = CRC_OF_BYTE[(crc ^ bytes[index]) & 0xff] ^ (crc >>> 8);
  }
  return ~crc;
}

/** @param {Date} date */
function dosTime(date) {
  const day = (Math.max(0, date.getFullYear() - 1980) << 9) | ((date.getMonth() + 1) << 5) | date.getDate();
  const time = (date.getHours() << 11) | (date.getMinutes() << 5) | (date.getSeconds() >> 1);
  return (day << 16) | time;
}

/** @param {number} value */
function uint16(value) {
  return [value & 0xff, (value >>> 8) & 0xff];
}

/** @param {number} value */
function uint32(value) {
  return [...uint16(value), ...uint16(value >>> 16)];
}
