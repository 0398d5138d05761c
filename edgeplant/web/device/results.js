// A result as the host scores it, which devices/browser/results.py reads. Pixels travel as the lengths of their runs.

/** @import { Result } from "../runtime/index.js" */
/** @import { Box } from "../runtime/boxes.js" */

/** @param {Result} result */
export function packResult({ classes, probabilities, labels, unsure, boxes, classMap, votes }) {
  return {
    probabilities: Array.from(probabilities),
    labels: labels.map((label) => classes.indexOf(label)),
    unsure,
    boxes: boxes?.map(packBox),
    class_map: classMap && runsOf(classMap.data),
    votes: votes && Array.from(votes, ([label, count]) => ({ class_id: classes.indexOf(label), count })),
  };
}

/** @param {Box} box */
function packBox({ xyxy, confidence, classId, mask }) {
  return { xyxy, confidence, class_id: classId, mask: mask && { xyxy: mask.xyxy, ...runsOf(mask.data) } };
}

/** @param {Uint8Array} pixels */
function runsOf(pixels) {
  const values = [];
  const lengths = [];
  for (let start = 0, end = 0; start < pixels.length; start = end) {
    while (end < pixels.length && pixels[end] === pixels[start]) {
      end++;
    }
    values.push(pixels[start]);
    lengths.push(end - start);
  }
  return { values, lengths };
}
