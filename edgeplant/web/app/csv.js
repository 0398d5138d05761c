// Tables for spreadsheets.

const FORMULA_START = /^[=+\-@\t\r]/;

/**
 * Text that a spreadsheet would run as a formula gets a leading apostrophe, which edgeplant takes off again.
 * @param {(string | number | null)[][]} rows
 */
export function csv(rows) {
  const byteOrderMark = "\ufeff"; // by which Excel knows UTF-8
  return new Blob([byteOrderMark, ...rows.map((cells) => `${cells.map(cell).join(",")}\r\n`)]);
}

/** @param {string | number | null} value */
function cell(value) {
  if (typeof value !== "string") {
    return value === null ? "" : String(value);
  }
  const text = FORMULA_START.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
