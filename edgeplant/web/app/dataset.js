// The photos that a person has labelled, as a dataset. What only the model has said is never a label.

import { csv } from "./csv.js";

/** @typedef {import("./database.js").Diagnosis} Diagnosis */
/** @typedef {import("./regions.js").Region} Region */

/** @param {import("./config.js").Model} model */
export function marksRegions(model) {
  return model.annotation === "boxes" || model.annotation === "outlines";
}

/**
 * The model's regions as they would be if a person is right about the photo: without the lesions, or with those
 * renamed. Null if that cannot be told, since the model marked no lesion, or it is open which has which name.
 * @param {Diagnosis} diagnosis
 * @param {string[] | null} labels
 * @returns {Region[] | null}
 */
export function renamedRegions({ files, model }, labels) {
  const leaves = files.regions.filter((region) => model.leaves.includes(region.label));
  const lesions = files.regions.filter((region) => !model.leaves.includes(region.label));
  if (labels === null || labels.length > 1 || (model.leaves.length > 0 && leaves.length === 0)) {
    return null;
  }
  // A vote calls a leaf healthy when it has no lesion. To a detector, healthy is a class of box like any other.
  if (labels.length === 0 || (model.votes && model.healthy.includes(labels[0]))) {
    return leaves;
  }
  return lesions.length === 0 ? null : [...leaves, ...lesions.map((region) => ({ ...region, label: labels[0] }))];
}

/**
 * The regions that a person vouches for, or null if the photo has yet to be marked.
 * @param {Diagnosis} diagnosis
 */
export function checkedRegions(diagnosis) {
  const { check } = diagnosis.entry;
  if (check === null) {
    return null;
  }
  if (check.kind === "confirmed") {
    return diagnosis.files.regions;
  }
  const regions = renamedRegions(diagnosis, check.labels);
  return check.marksAreRight || regions?.length === 0 ? regions : null;
}

/** @param {Diagnosis} diagnosis */
export function isLabelled(diagnosis) {
  if (diagnosis.files.photo.size === 0) {
    return false;
  }
  if (marksRegions(diagnosis.model)) {
    return checkedRegions(diagnosis) !== null;
  }
  return Boolean(diagnosis.entry.check?.labels);
}

/**
 * The name and the contents of the file that labels these photos, which lie beside it.
 * @param {Diagnosis[]} labelled all of one kind of annotation
 * @returns {[string, Blob]}
 */
export function annotations(labelled) {
  return marksRegions(labelled[0].model) ? ["annotations.json", coco(labelled)] : ["_classes.csv", table(labelled)];
}

/** @param {import("./database.js").Entry} entry */
export function photoName(entry) {
  return `${entry.id}.jpg`;
}

/**
 * A column for each class, since a comma or a space in a column of labels could be read as parting two.
 * @param {Diagnosis[]} labelled
 */
function table(labelled) {
  const classes = [...new Set(labelled.flatMap(({ model }) => model.classes))];
  const rows = labelled.map(({ entry }) => [
    photoName(entry),
    ...classes.map((name) => (entry.check?.labels?.includes(name) ? 1 : 0)),
  ]);
  return csv([["filename", ...classes], ...rows]);
}

/** @param {Diagnosis[]} labelled */
function coco(labelled) {
  const classes = [...new Set(labelled.flatMap(({ model }) => [...model.leaves, ...model.healthy, ...model.diseases]))];
  const images = [];
  const shapes = [];
  for (const diagnosis of labelled) {
    const [width, height] = diagnosis.entry.sizeWh;
    images.push({ id: images.length + 1, file_name: photoName(diagnosis.entry), width, height });
    for (const { label, xyxy, runs } of checkedRegions(diagnosis) ?? []) {
      const [left, top, right, bottom] = xyxy;
      shapes.push({
        id: shapes.length + 1,
        image_id: images.length,
        category_id: classes.indexOf(label) + 1,
        bbox: [left, top, right - left, bottom - top],
        segmentation: runs === null ? [] : { size: [height, width], counts: Array.from(runs) },
        iscrowd: 0,
      });
    }
  }
  const categories = classes.map((name, index) => ({ id: index + 1, name }));
  return new Blob([JSON.stringify({ categories, images, annotations: shapes })]);
}
