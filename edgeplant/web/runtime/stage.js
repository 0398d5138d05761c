// A `Stage` is one model with its preprocessing and decoding.

import { isStrange, paletteOf } from "./colours.js";
import { DECODERS } from "./decoders.js";
import { layoutOf } from "./layout.js";
import { inputOf } from "./preprocess.js";

/** @import { Engine } from "./engine.js" */
/** @import { PhotoWindow } from "./layout.js" */
/** @import { Model, Postprocess } from "./manifest.js" */
/** @import { Raster } from "./raster.js" */

export class Stage {
  /**
   * @param {Model} model
   * @param {string[]} classes
   * @param {Engine} engine
   */
  constructor(model, classes, engine) {
    this.model = model;
    this.classes = classes;
    this.engine = engine;
  }

  /**
   * Answer for a photo. Each window is preprocessed only when its turn comes.
   * @param {Raster} raster
   * @param {number[]} photoWh the photo's own size, which for a large JPEG is more than the raster's
   * @param {Postprocess} post
   */
  async answer(raster, photoWh = [raster.width, raster.height], post = this.model.postprocess) {
    const { preprocess, input } = this.model;
    const layout = layoutOf(preprocess, input.size_wh, photoWh);
    const inputFor = (/** @type {PhotoWindow} */ window) => inputOf(preprocess, input.size_wh, raster, window);
    const firstInput = inputFor(layout.windows[0]);
    const run = (/** @type {PhotoWindow} */ window) =>
      this.engine.run(window === layout.windows[0] ? firstInput : inputFor(window));
    // The engine takes the input's memory for itself, if the page has it run in a worker of its own.
    const hasStrangeColours = post.colours !== null && isStrange(post.colours, paletteOf(firstInput));
    const result = await DECODERS[post.kind].decode(post, run, this.classes, layout);
    if (hasStrangeColours) {
      result.unsure = true;
    }
    return result;
  }

  /**
   * A classifier's probabilities, whatever the photo's colours.
   * @param {Raster} raster
   */
  async probabilities(raster) {
    const post = { ...this.model.postprocess, colours: null };
    return (await this.answer(raster, [raster.width, raster.height], post)).probabilities;
  }
}
