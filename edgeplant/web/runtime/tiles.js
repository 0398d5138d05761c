// Joins the boxes of each window into those of the photo, as runtime/decode/tiles.py does.

import { boundingBox, boxArea, sharedArea, sharedBox, withoutOverlaps } from "./boxes.js";
import { unionOf } from "./masks.js";
import { largestFirst } from "./numbers.js";
import { Result } from "./result.js";

/** @import { Box } from "./boxes.js" */
/** @import { Decode } from "./decoders.js" */
/** @import { Layout, PhotoWindow } from "./layout.js" */
/** @import { Postprocess } from "./manifest.js" */
/** @import { Tensor } from "./npz.js" */

/**
 * @callback DecodeWindow
 * @param {Postprocess} post
 * @param {Tensor[]} outputs
 * @param {number} classCount
 * @param {number[]} inputWh
 * @param {PhotoWindow} window
 * @returns {Box[]}
 */

/**
 * @typedef {object} Piece One tile's box of an object.
 * @property {Box} box
 * @property {number} tile
 * @property {boolean} isCut it may go on beyond its tile
 * @property {Piece[]} links those of other tiles that may be the same object
 */

const MAX_BOXES = 5000; // for one tiled photo
const SAME = 0.5; // the overlap from which two tiles' boxes are one object
const EDGE = 4; // input pixels: a box that comes this near to a tile's inner edge may go on beyond it
const TRUSTED = 0.5; // of an object's best confidence: a box with less is absorbed, and shapes nothing

/**
 * Make a decoder of whole photos from one of single windows.
 * @param {DecodeWindow} decodeWindow
 * @returns {Decode}
 */
export function overWindows(decodeWindow) {
  return async (post, run, classes, layout) => {
    const least = post.confidence ?? 0;
    const isTiled = layout.windows.length > 1;
    // Boxes below the threshold can shape those above it.
    const settings = isTiled ? { ...post, confidence: TRUSTED * least } : post;
    const found = [];
    for (const window of layout.windows) {
      found.push(decodeWindow(settings, await run(window), classes.length, layout.inputWh, window).filter(hasArea));
    }
    let boxes = found[0];
    if (isTiled) {
      const confident = merged(found, layout).filter((box) => box.confidence >= Math.fround(least));
      boxes = confident.slice(0, MAX_BOXES);
    }
    if (post.nms_across_classes) {
      boxes = withoutOverlaps(boxes, post.nms_iou, { acrossClasses: true });
    }
    return Result.ofBoxes(boxes, classes, layout.photoWh, post.severity);
  };
}

/**
 * A box that lay wholly in the padding has none, nor has one whose mask is empty.
 * @param {Box} box
 */
function hasArea(box) {
  return boxArea(box.xyxy) > 0 && box.mask?.area !== 0;
}

/**
 * Join each tile's boxes, surest first.
 * @param {Box[][]} found
 * @param {Layout} layout
 */
function merged(found, layout) {
  const tiles = layout.windows.map((window, tile) => ({
    xyxy: window.xyxy,
    pieces: found[tile].map((box) => pieceOf(box, tile, layout)),
  }));
  const busy = tiles.filter((tile) => tile.pieces.length);
  busy.forEach((first, index) => {
    for (const second of busy.slice(index + 1)) {
      if (sharedArea(first.xyxy, second.xyxy) > 0) {
        link(first.pieces, second.pieces, sharedBox(first.xyxy, second.xyxy));
      }
    }
  });
  /** @type {Set<Piece>} */
  const taken = new Set();
  const objects = [];
  for (const leader of surestFirst(busy.flatMap((tile) => tile.pieces))) {
    if (!taken.has(leader)) {
      objects.push(joinedBox(leader, takeSameObject(leader, taken)));
    }
  }
  return objects;
}

/**
 * @param {Box} box
 * @param {number} tile
 * @param {Layout} layout
 * @returns {Piece}
 */
function pieceOf(box, tile, layout) {
  const { xyxy, scale } = layout.windows[tile];
  const photo = [0, 0, ...layout.photoWh];
  const isCut = xyxy.some(
    (edge, side) => edge !== photo[side] && Math.abs(box.xyxy[side] - edge) * scale[side % 2] < EDGE,
  );
  return { box, tile, isCut, links: [] };
}

/** @param {Piece[]} pieces */
function surestFirst(pieces) {
  return largestFirst(pieces, (piece) => piece.box.confidence);
}

/**
 * Pair the pieces of two tiles, judging only by the strip that both tiles show.
 * @param {Piece[]} ours
 * @param {Piece[]} theirs
 * @param {number[]} strip
 */
function link(ours, theirs, strip) {
  const [ourParts, theirParts] = [ours, theirs].map((pieces) =>
    pieces.map((piece) => ({ piece, xyxy: sharedBox(piece.box.xyxy, strip) })).filter(({ xyxy }) => boxArea(xyxy) > 0),
  );
  const pairs = [];
  for (const { piece: one, xyxy: ourPart } of ourParts) {
    for (const { piece: other, xyxy: theirPart } of theirParts) {
      const both = sharedArea(ourPart, theirPart);
      const union = boxArea(ourPart) + boxArea(theirPart) - both;
      // The tip of a round lesion has a smaller box than the whole has within the strip.
      const whole = one.isCut || other.isCut ? Math.min(boxArea(ourPart), boxArea(theirPart)) : union;
      if (both > SAME * whole && one.box.classId === other.box.classId) {
        pairs.push({ one, other, fit: (both / union) * Math.min(one.box.confidence, other.box.confidence) });
      }
    }
  }
  // One partner each, the likeliest first: a large box can also cover the tips of its neighbours.
  const paired = new Set();
  for (const { one, other } of largestFirst(pairs, (pair) => pair.fit)) {
    if (!paired.has(one) && !paired.has(other)) {
      paired.add(one).add(other);
      one.links.push(other);
      other.links.push(one);
    }
  }
}

/**
 * Add the leader to `taken`, with the pieces that show its object in other tiles. Returns those that are trusted.
 * @param {Piece} leader
 * @param {Set<Piece>} taken
 */
function takeSameObject(leader, taken) {
  const trusted = [leader];
  const seenIn = new Set([leader.tile]);
  taken.add(leader);
  // The list grows meanwhile, as an object is followed across several tiles.
  for (const piece of trusted) {
    for (const other of surestFirst(piece.links)) {
      if (!taken.has(other) && !seenIn.has(other.tile)) {
        taken.add(other);
        seenIn.add(other.tile);
        if (other.box.confidence >= TRUSTED * leader.box.confidence) {
          trusted.push(other);
        }
      }
    }
  }
  return trusted;
}

/**
 * An object keeps its surest whole box. If every tile cuts it, its pieces are joined.
 * @param {Piece} leader
 * @param {Piece[]} pieces
 * @returns {Box}
 */
function joinedBox(leader, pieces) {
  const whole = surestFirst(pieces).find((piece) => !piece.isCut);
  if (whole) {
    return { ...whole.box, confidence: leader.box.confidence };
  }
  const masks = pieces.flatMap((piece) => piece.box.mask ?? []);
  const xyxy = boundingBox(pieces.map((piece) => piece.box.xyxy));
  return { ...leader.box, xyxy, mask: masks.length ? unionOf(masks) : null };
}
