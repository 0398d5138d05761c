// A loaded bundle: photo in, result out.

import { withThresholds } from "./decoders.js";
import { openEngine, setThreads } from "./engine.js";
import { EdgeplantError, messageOf } from "./errors.js";
import { readChecked, readerOf } from "./files.js";
import { reductionOf } from "./layout.js";
import { MANIFEST, parseManifest } from "./manifest.js";
import { sum } from "./numbers.js";
import { isFile, nameOf, readPhoto } from "./photos.js";
import { newRaster, rasterOf } from "./raster.js";
import { replay } from "./references.js";
import { Stage } from "./stage.js";
import { elect } from "./vote.js";

/** @import { Ort } from "./engine.js" */
/** @import { ReadFile } from "./files.js" */
/** @import { Manifest, Postprocess } from "./manifest.js" */
/** @import { Pixels } from "./raster.js" */

/**
 * Load a bundle, check its files against their hashes, and replay its references.
 * @param {string | URL | ReadFile} source the address of its folder, or a function that gives a file by its name
 * @param {object} [options]
 * @param {Ort} [options.ort] onnxruntime-web; by default the global that its script leaves
 * @param {number} [options.threads] by default as many as onnxruntime-web chooses
 * @param {boolean} [options.replay] false leaves the references out, as for a network that is not trained yet
 */
export async function loadBundle(source, { ort = Reflect.get(globalThis, "ort"), threads, replay = true } = {}) {
  if (!ort?.InferenceSession) {
    throw new EdgeplantError("onnxruntime-web is not loaded. Load ort.wasm.min.js first, or give it as {ort}.");
  }
  setThreads(ort, threads);
  const read = readerOf(source);
  const manifest = parseManifest(await read(MANIFEST));
  const stages = [];
  const references = [];
  try {
    for (const model of manifest.models) {
      const names = [model.files[0], model.references];
      const [graph, stored] = await Promise.all(names.map((name) => readChecked(read, manifest.hashes, name)));
      const classes = model.classes.length ? model.classes : manifest.classes;
      const stage = new Stage(model, classes, await openEngine(ort, model, graph));
      stages.push(stage);
      references.push(stored);
      await checkFit(stage);
    }
    const bundle = new Bundle(manifest, stages, references);
    if (replay) {
      await bundle.replayReferences();
    }
    return bundle;
  } catch (error) {
    await Promise.all(stages.map((stage) => stage.engine.release()));
    throw error;
  }
}

/**
 * Run one blank frame, so that a manifest edited out of step with its model fails here and by name.
 * @param {Stage} stage
 */
async function checkFit(stage) {
  try {
    const [width, height] = stage.model.preprocess.tile_wh ?? stage.model.input.size_wh;
    const { probabilities } = await stage.answer(newRaster(width, height));
    if (probabilities.length !== stage.classes.length) {
      throw new Error(`it lists ${stage.classes.length} classes and the model has ${probabilities.length}`);
    }
  } catch (error) {
    throw new EdgeplantError(`${MANIFEST} does not fit its model: ${messageOf(error)}. Export again.`, {
      cause: error,
    });
  }
}

/** Exported models with their preprocessing, from `loadBundle`. Calls that overlap take turns. */
export class Bundle {
  #stages;
  #references;
  /** @type {Promise<unknown>} */
  #lastCall = Promise.resolve();
  /** @type {Promise<unknown> | null} */
  #released = null;
  /** How far off the worst output was when the references were last replayed, as a share of its size. */
  referenceDifference = 0;

  /**
   * @param {Manifest} manifest
   * @param {Stage[]} stages
   * @param {Uint8Array[]} references each stage's file
   */
  constructor(manifest, stages, references) {
    this.manifest = manifest;
    this.classes = manifest.classes;
    this.threads = stages[0].engine.threads;
    /** The engine's `version`, `provider` and `float_type`. */
    this.engineDetails = stages[0].engine.details;
    this.#stages = stages;
    this.#references = references;
  }

  /**
   * Diagnose a photo's file, or upright RGBA pixels. Leave those unchanged for as long as the result is in use.
   * @param {Blob | Pixels} photo
   * @param {object} [options]
   * @param {number} [options.conf] the least confidence of a box or a label, in place of the bundle's
   * @param {number} [options.iou] the overlap above which the weaker of a YOLO's boxes goes
   * @param {boolean} [options.checkQuality] a black or blank photo is `unusable`, unless this is false
   */
  predict(photo, { conf, iou, checkQuality = true } = {}) {
    return this.#inTurn(async () => {
      const post = withThresholds(this.#stages[0].model.postprocess, { conf, iou });
      const result = await (isFile(photo) ? this.#answerFile(photo, post) : this.#answer(photo, post));
      if (checkQuality) {
        result.checkPhoto();
      }
      return result;
    });
  }

  /** Run each model's reference inputs, and return how far off the worst output is. Too far is an error. */
  replayReferences() {
    return this.#inTurn(async () => {
      let worst = 0;
      for (const [index, { model, engine }] of this.#stages.entries()) {
        worst = Math.max(worst, await replay(model, engine, this.#references[index]));
      }
      this.referenceDifference = worst;
      return worst;
    });
  }

  /**
   * Two jobs to time. `whole` goes from these pixels to a result. `engine` repeats the engine's part of that alone,
   * on inputs that are ready: every tile's, and in a vote every lesion's.
   * @param {Pixels} pixels
   */
  workloads(pixels) {
    return this.#inTurn(async () => {
      /** @type {(() => Promise<unknown>)[]} */
      const runs = [];
      this.#stages.forEach((stage) => (stage.engine.recording = runs));
      try {
        await this.#answer(pixels, this.#stages[0].model.postprocess);
      } finally {
        this.#stages.forEach((stage) => (stage.engine.recording = null));
      }
      const engine = async () => {
        for (const run of runs) {
          await run();
        }
      };
      return { whole: () => this.predict(pixels), engine };
    });
  }

  /** Free the engine's memory, once the calls that are under way have ended. */
  async release() {
    this.#released ??= this.#inTurn(() => Promise.all(this.#stages.map((stage) => stage.engine.release())));
    await this.#released;
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   * @returns {Promise<T>}
   */
  #inTurn(work) {
    if (this.#released) {
      return Promise.reject(new EdgeplantError("This bundle has been released. Load it again."));
    }
    const call = this.#lastCall.then(work);
    this.#lastCall = call.then(ignore, ignore);
    return call;
  }

  /**
   * @param {Blob} file
   * @param {Postprocess} post
   */
  async #answerFile(file, post) {
    const { preprocess, input } = this.#stages[0].model;
    // A vote cuts its lesions from a whole decode.
    const reduction = (/** @type {number[]} */ photoWh) =>
      this.manifest.vote ? 1 : reductionOf(preprocess, input.size_wh, photoWh);
    const { pixels, photoWh } = await readPhoto(file, reduction);
    const result = await this.#answer(pixels, post, photoWh);
    result.image = nameOf(file);
    return result;
  }

  /**
   * @param {Pixels} pixels
   * @param {Postprocess} post
   * @param {number[]} [photoWh]
   */
  async #answer(pixels, post, photoWh) {
    const raster = rasterOf(pixels);
    const [first, second] = this.#stages;
    const spentBefore = this.#spentMs();
    let result = await first.answer(raster, photoWh, post);
    if (this.manifest.vote) {
      result = await elect(this.manifest.vote, result, first.model.preprocess.tile_wh, second, raster);
    }
    result.engineMs = this.#spentMs() - spentBefore;
    result.pixels = pixels;
    return result;
  }

  #spentMs() {
    return sum(this.#stages.map((stage) => stage.engine.spentMs));
  }
}

/** The queue keeps neither a call's result, which may hold a whole photo, nor its failure. */
function ignore() {}
