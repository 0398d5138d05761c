// Decodes a classifier's output, which is `logits`, (1, classes).

import { argmax, largestFirst, range, sum } from "./numbers.js";
import { Result } from "./result.js";

/** @import { Decode } from "./decoders.js" */

/**
 * Give the photo its likeliest class.
 * @type {Decode}
 */
export async function decodeSoftmax(post, run, classes, layout) {
  const [{ data: logits }] = await run(layout.windows[0]);
  const best = argmax(logits);
  const odds = logits.map((logit) => Math.exp((logit - logits[best]) / post.temperature));
  const total = sum(odds);
  const probabilities = odds.map((each) => each / total);
  const result = new Result(classes, probabilities, [classes[best]], layout.photoWh);
  if (post.unsure_below !== null) {
    result.unsure = probabilities[best] < Math.fround(post.unsure_below);
  }
  return result;
}

/**
 * Give the photo every class that reaches its threshold, likeliest first.
 * @type {Decode}
 */
export async function decodeSigmoid(post, run, classes, layout) {
  const [{ data: logits }] = await run(layout.windows[0]);
  if (post.thresholds.length !== logits.length) {
    throw new Error(`it lists ${post.thresholds.length} thresholds and the model has ${logits.length} classes`);
  }
  const probabilities = Float64Array.from(logits, (logit) => 1 / (1 + Math.exp(-logit)));
  const present = range(logits.length).filter((index) => probabilities[index] >= post.thresholds[index]);
  const labels = largestFirst(present, (index) => probabilities[index]).map((index) => classes[index]);
  return new Result(classes, probabilities, labels, layout.photoWh);
}
