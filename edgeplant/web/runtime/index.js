// Runs a bundle in a browser, with the answers of the Python runtime. docs/apps.md is its manual.

export { Bundle, loadBundle } from "./bundle.js";
export { EdgeplantError, PhotoError } from "./errors.js";
export { drawOverlay } from "./overlay.js";
export { decodePhoto } from "./photos.js";
export { flawOf } from "./quality.js";
export { Result } from "./result.js";
export { isHealthy } from "./vote.js";
