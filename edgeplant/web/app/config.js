// What `edgeplant app` wrote into the page.

/**
 * A model, as the history remembers it after the app has been given another.
 * @typedef {object} Model
 * @property {string} bundle the SHA-256 of its manifest
 * @property {string} task
 * @property {"label" | "labels" | "boxes" | "outlines"} annotation what its training photos are labelled with
 * @property {boolean} votes whether its lesions elect one diagnosis for the leaf
 * @property {string[]} classes
 * @property {string[]} diseases
 * @property {string[]} healthy
 * @property {string[]} leaves the classes that only outline a leaf
 * @property {number} min_confidence below it, the answer is "not sure"
 * @property {"leaf" | "frame" | null} severity_over
 * @property {number} highest_grade
 */

/** @typedef {{text: string, advice: string}} Phrase */

/**
 * A large file, which lies beside the page or, in the single file, inside it.
 * @typedef {{name: string, path: string, bytes: number}} Payload
 */

/**
 * @typedef {object} Config
 * @property {Model} model
 * @property {boolean} unproven whether the model failed its gate
 * @property {number} photo_side the longest side of a photo in the history
 * @property {boolean} has_tiles whether the model cuts a photo into tiles
 * @property {{app: Record<string, Phrase>, classes: [string, Phrase][]}} words
 * @property {Payload[]} payloads
 * @property {string} engine_loader the data address of the module that starts the engine
 * @property {boolean} is_single_file
 * @property {string} version a digest of all the rest of the app
 */

/** @type {Config} */
export const config = JSON.parse(document.getElementById("config")?.textContent ?? "");

/**
 * The name of this app's storage. Apps in several folders of one site each have their own.
 * A single file's path changes whenever it is downloaded again, so it goes by its name.
 */
export const storageName = location.protocol.startsWith("http")
  ? `edgeplant ${new URL(".", location.href).pathname}`
  : `edgeplant ${config.words.app.name.text}`;
