// Diagnosis by lesion vote: a finder cuts out each lesion, a classifier labels it, and the commonest disease wins.
// runtime/vote.py gives the reasons for its rules.

import { boxArea, withoutOverlaps } from "./boxes.js";
import { argmax, largestFirst, range, roundEven, sum } from "./numbers.js";
import { partOf } from "./raster.js";
import { connectedRegions } from "./regions.js";
import { Result } from "./result.js";

/** @import { Box } from "./boxes.js" */
/** @import { Vote } from "./manifest.js" */
/** @import { Raster } from "./raster.js" */
/** @import { Stage } from "./stage.js" */
/** @typedef {{box: Box, probabilities: ArrayLike<number>}} Ballot A lesion, as the classifier labelled it. */

const NEGATIONS = ["not", "non", "un"];
const MAX_LESIONS = 200; // in one photo; the largest are classified
const LEAST_LEAF = 0.01; // of the frame, that a segmenter must call leaf to have seen one
const SAME_ACROSS_CLASSES = 0.7; // the IoU above which boxes of different classes are one lesion

/**
 * Whether a class's name has the word healthy, as `Tomato___healthy` does, and no negation just before it.
 * @param {string} label
 */
export function isHealthy(label) {
  const words = label.toLowerCase().split(/[^a-z]+/);
  return words.some((word, index) => word === "healthy" && !NEGATIONS.includes(words[index - 1]));
}

/** @param {string} label */
function isLeaf(label) {
  return label.toLowerCase() === "leaf";
}

/** @param {string} label */
function isDisease(label) {
  return label.toLowerCase() !== "background" && !isLeaf(label) && !isHealthy(label);
}

/**
 * Have the lesions that a finder found in a photo elect its disease.
 * @param {Vote} vote
 * @param {Result} found
 * @param {number[] | null} tileWh the finder's
 * @param {Stage} classifier
 * @param {Raster} raster
 */
export async function elect(vote, found, tileWh, classifier, raster) {
  const photoWh = [raster.width, raster.height];
  const leastArea = (vote.min_size * Math.max(...(tileWh ?? photoWh))) ** 2;
  /** @type {Ballot[]} */
  const ballots = [];
  for (const lesion of withoutSpecks(lesionsOf(found), leastArea)) {
    const probabilities = await classifier.probabilities(partOf(raster, squareAround(lesion.xyxy, vote.margin)));
    const classId = argmax(probabilities);
    ballots.push({ box: { ...lesion, classId, confidence: probabilities[classId] }, probabilities });
  }
  const { classes } = classifier;
  const { votes, shares } = tally(vote.weight, ballots, classes);
  const result = new Result(classes, shares, [...votes.keys()].slice(0, 1), photoWh);
  // Only a leaf with no lesion is healthy. Where every lesion is judged healthy, the two models disagree.
  const healthy = range(classes.length).filter((classId) => isHealthy(classes[classId]));
  if (healthy.length && !ballots.length && sawLeaf(found)) {
    const winner = await likeliest(healthy, classifier, raster);
    result.labels = [classes[winner]];
    shares[winner] = 1 - Math.max(0, ...lesionIds(found).map((classId) => found.probabilities[classId]));
  }
  const lesions = ballots.map((ballot) => ballot.box);
  result.boxes = largestFirst(lesions, (box) => box.confidence);
  result.segments = found.segments;
  result.votes = votes;
  return result;
}

/**
 * Each disease's votes, the winner first, and each class's share of the votes times its confidence.
 * @param {string} weight
 * @param {Ballot[]} ballots
 * @param {string[]} classes
 */
function tally(weight, ballots, classes) {
  const diseased = ballots.filter(({ box }) => !isHealthy(classes[box.classId]));
  const counts = new Float64Array(classes.length);
  const confident = new Float64Array(classes.length);
  for (const { box } of diseased) {
    const count = weight === "area" ? areaOf(box) : 1;
    counts[box.classId] += count;
    confident[box.classId] += count * box.confidence;
  }
  const candidates = range(classes.length).filter((classId) => counts[classId] > 0);
  const shares = confident.map((own) => own / Math.max(1, sum(counts)));
  if (weight === "evidence") {
    const sides = diseased.map(({ box }) => Math.sqrt(areaOf(box)));
    for (const classId of candidates) {
      const evidence = diseased.map(({ probabilities }, index) => sides[index] * probabilities[classId]);
      shares[classId] = sum(evidence) / Math.max(1, sum(sides));
    }
  }
  const byShare = largestFirst(candidates, (classId) => shares[classId]);
  const ranking = weight === "evidence" ? byShare : largestFirst(byShare, (classId) => counts[classId]);
  return { votes: new Map(ranking.map((classId) => [classes[classId], counts[classId]])), shares };
}

/**
 * Choose among several classes, such as the healthy class of each crop, by classifying the whole photo.
 * @param {number[]} classIds
 * @param {Stage} classifier
 * @param {Raster} raster
 */
async function likeliest(classIds, classifier, raster) {
  if (classIds.length === 1) {
    return classIds[0];
  }
  const probabilities = await classifier.probabilities(raster);
  return classIds[argmax(classIds.map((classId) => probabilities[classId]))];
}

/**
 * The square around a lesion and its margin, in whole pixels. It may reach beyond the right and bottom edges.
 * @param {number[]} xyxy
 * @param {number} margin
 */
function squareAround(xyxy, margin) {
  const [left, top, right, bottom] = xyxy.map((edge, side) => (side < 2 ? Math.floor(edge) : Math.ceil(edge)));
  const sides = [right - left, bottom - top];
  const [across, down] = sides.map((side) => roundEven(margin * side + (0.5 + margin) * (Math.max(...sides) - side)));
  return [Math.max(0, left - across), Math.max(0, top - down), right + across, bottom + down];
}

/**
 * The largest lesions of a finder's result, each once.
 * @param {Result} found
 * @returns {Box[]}
 */
function lesionsOf(found) {
  const classIds = lesionIds(found);
  if (found.segments) {
    const masks = connectedRegions(found.segments.classMap, classIds, MAX_LESIONS);
    return masks.map((mask) => ({ xyxy: mask.xyxy, confidence: 1, classId: 0, mask }));
  }
  let boxes = (found.boxes ?? []).filter((box) => classIds.includes(box.classId));
  if (new Set(boxes.map((box) => box.classId)).size > 1) {
    boxes = withoutOverlaps(boxes, SAME_ACROSS_CLASSES, { acrossClasses: true });
  }
  return largestFirst(boxes, areaOf).slice(0, MAX_LESIONS);
}

/**
 * Drop the specks, which are mostly dirt and shadow. But a leaf that has many, and nothing larger, is not clean.
 * @param {Box[]} lesions
 * @param {number} leastArea
 */
function withoutSpecks(lesions, leastArea) {
  const large = lesions.filter((lesion) => areaOf(lesion) >= leastArea);
  return !large.length && sum(lesions.map(areaOf)) >= 2 * leastArea ? lesions : large;
}

/** @param {Result} found */
function lesionIds({ segments, classes }) {
  if (segments) {
    return segments.rule.lesions.filter((classId) => !isHealthy(classes[classId]));
  }
  return range(classes.length).filter((classId) => isDisease(classes[classId]));
}

/**
 * Whether the photo shows a leaf. A finder that knows no leaf is taken to have been shown one.
 * @param {Result} found
 */
function sawLeaf({ segments, classes, labels }) {
  if (segments) {
    const { leaf } = segments.rule;
    return !leaf.length || segments.areaOf(leaf) >= LEAST_LEAF * sum(segments.areas);
  }
  return !classes.some(isLeaf) || labels.some(isLeaf);
}

/** @param {Box} box */
function areaOf(box) {
  return box.mask ? box.mask.area : Math.ceil(boxArea(box.xyxy));
}
