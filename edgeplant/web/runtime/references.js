// Checks that this browser's engine gives the outputs that were stored at export, as runtime/references.py does.

import { DECODERS } from "./decoders.js";
import { EdgeplantError, messageOf } from "./errors.js";
import { readNpz } from "./npz.js";
import { range } from "./numbers.js";

/** @import { Engine } from "./engine.js" */
/** @import { Model } from "./manifest.js" */
/** @import { Tensor } from "./npz.js" */

/**
 * Of an output's root mean square. INT8 is allowed less than in Python, since WebKit is now and then 13% off.
 * @type {Record<string, number>}
 */
export const TOLERANCES = { fp32: 0.01, int8: 0.1 };
const LEAST_SIZE = 0.05; // smaller outputs count as this large
const TOP_ROWS = 5;
const PEAKS = 30;
const PEAK_SLACK = 3; // a few single scores are noisier than a whole output

/**
 * Run a model's reference inputs, and return how far off the worst output is. Too far is an error.
 * @param {Model} model
 * @param {Engine} engine
 * @param {Uint8Array} file
 */
export async function replay(model, engine, file) {
  let difference;
  try {
    difference = await differenceFromStored(model, engine, await readNpz(file));
  } catch (error) {
    const message = `${model.references} cannot be replayed: ${messageOf(error)}. Export the bundle again.`;
    throw new EdgeplantError(message, { cause: error });
  }
  const allowed = TOLERANCES[model.precision];
  if (Number.isNaN(difference) || difference > allowed) {
    throw new EdgeplantError(
      `The answers disagree: in this browser, on onnxruntime-web ${engine.details.version}, the outputs for the ` +
        `bundle's reference inputs are off by ${(100 * difference).toFixed(1)}%, and ${100 * allowed}% is allowed. ` +
        "Reload the page. If that does not help, export with --precision fp32, or use another browser.",
    );
  }
  return difference;
}

/**
 * @param {Model} model
 * @param {Engine} engine
 * @param {Map<string, Tensor>} stored
 */
async function differenceFromStored(model, engine, stored) {
  const { rankedRows, sparseScores } = DECODERS[model.postprocess.kind];
  const comparable = (/** @type {Tensor[]} */ outputs) =>
    rankedRows ? [topScores(outputs[0].data)] : outputs.map((output) => output.data);
  const inputs = arrayNamed(stored, "inputs");
  const size = inputs.data.length / inputs.dims[0];
  const actualRuns = [];
  const expectedRuns = [];
  for (const number of range(inputs.dims[0])) {
    const outputs = await engine.run(new Uint8Array(inputs.data.subarray(number * size, (number + 1) * size)));
    actualRuns.push(comparable(outputs));
    expectedRuns.push(comparable(outputs.map((_, index) => arrayNamed(stored, `output_${number}_${index}`))));
  }
  const actual = joinedByOutput(actualRuns);
  const expected = joinedByOutput(expectedRuns);
  const differences = actual.map((output, index) => relativeRms(output, expected[index]));
  if (sparseScores) {
    const peaks = highest(expected[0], PEAKS);
    const atPeaks = (/** @type {Float32Array} */ scores) => Float32Array.from(peaks, (at) => scores[at]);
    differences.push(relativeRms(atPeaks(actual[0]), atPeaks(expected[0])) / PEAK_SLACK);
  }
  return Math.max(...differences);
}

/**
 * @param {Map<string, Tensor>} stored
 * @param {string} name
 */
function arrayNamed(stored, name) {
  const array = stored.get(name);
  if (!array) {
    throw new Error(`it lacks ${name}`);
  }
  return array;
}

/**
 * The highest scores of ranked rows. Only they compare, since the last bit decides which boxes come, and when.
 * @param {Float32Array} scores
 */
function topScores(scores) {
  const top = new Float32Array(TOP_ROWS);
  top.set(scores.subarray(0, TOP_ROWS));
  return top;
}

/**
 * Turn each input's outputs into an array for each output.
 * @param {Float32Array[][]} runs
 */
function joinedByOutput(runs) {
  return runs[0].map((first, index) => {
    const joined = new Float32Array(runs.length * first.length);
    runs.forEach((outputs, number) => joined.set(outputs[index], number * first.length));
    return joined;
  });
}

/**
 * The indices of the highest values.
 * @param {Float32Array} values
 * @param {number} count
 */
function highest(values, count) {
  const least = values.slice().sort()[Math.max(0, values.length - count)];
  const above = [];
  const level = [];
  for (let at = 0; at < values.length; at++) {
    if (values[at] > least) {
      above.push(at);
    } else if (values[at] === least && level.length < count) {
      level.push(at);
    }
  }
  return [...above, ...level].slice(0, count);
}

/**
 * @param {Float32Array} actual
 * @param {Float32Array} expected
 */
function relativeRms(actual, expected) {
  if (actual.length !== expected.length) {
    return Infinity;
  }
  let error = 0;
  let size = 0;
  for (let at = 0; at < actual.length; at++) {
    error += (actual[at] - expected[at]) ** 2;
    size += expected[at] ** 2;
  }
  return Math.sqrt(error / actual.length) / Math.max(Math.sqrt(size / actual.length), LEAST_SIZE);
}
