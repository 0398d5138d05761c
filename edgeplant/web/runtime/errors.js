// The errors that users are meant to read.

/** A failure whose message names the file or setting at fault, and the remedy. */
export class EdgeplantError extends Error {
  name = "EdgeplantError";
}

/** One photo cannot be read. The bundle is still good for the next. */
export class PhotoError extends EdgeplantError {
  name = "PhotoError";
}

/**
 * The words of whatever was thrown. The engine also throws strings and numbers.
 * @param {unknown} error
 */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
