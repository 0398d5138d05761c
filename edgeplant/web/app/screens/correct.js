// A person says what a photo shows.

import { readDiagnosis } from "../database.js";
import { marksRegions, renamedRegions } from "../dataset.js";
import { button, choice, element, row } from "../elements.js";
import { backButton, goBack } from "../navigation.js";
import { classPhrase, say } from "../words.js";
import { pictureOf, saveCheck } from "./result.js";

const MOST_NOTE_CHARACTERS = 500;

/**
 * @param {string} id
 * @returns {Promise<import("../navigation.js").Screen | null>}
 */
export async function correctScreen(id) {
  const diagnosis = await readDiagnosis(id).catch(() => null);
  if (diagnosis === null) {
    return null;
  }
  const { entry, files, model } = diagnosis;
  const picture = pictureOf(files, true);
  picture.frame.classList.add("reminder");
  const options = labelOptions(model, entry.check?.labels);
  const marks = choice("checkbox", "marks", "", entry.check?.marksAreRight ?? false);
  const note = Object.assign(element("textarea", ""), { maxLength: MOST_NOTE_CHARACTERS, rows: 2, dir: "auto" });
  note.value = entry.check?.note ?? "";

  const saveButton = button("save", "tick", save, "primary");
  async function save() {
    saveButton.disabled = true;
    const marksAreRight = marks.input.checked && !marks.label.hidden;
    const labels = options.chosen() ?? null;
    if (await saveCheck(id, { kind: "corrected", labels, marksAreRight, note: note.value.trim() })) {
      await goBack();
    } else {
      saveButton.disabled = false;
    }
  }

  /** Ask about the marks only where a yes would make them labels. */
  function update() {
    const labels = options.chosen();
    const regions =
      labels !== undefined && marksRegions(model) ? renamedRegions({ entry, files, model }, labels) : null;
    const onlyLeaves = regions?.every((region) => model.leaves.includes(region.label));
    marks.label.hidden = !regions?.length;
    marks.label.replaceChildren(marks.input, element("span", "", say(onlyLeaves ? "leaf_right" : "marks_right")));
    saveButton.disabled = labels === undefined;
  }
  update();
  options.list.addEventListener("change", () => {
    marks.input.checked = false;
    update();
  });

  return {
    title: say("what_is_it"),
    body: [picture.frame, options.list, element("label", "stack", element("h2", "", say("note")), note)],
    dock: [marks.label, row(backButton(), saveButton)],
    leave: picture.release,
  };
}

/**
 * A choice for each class, and for none of them. Where a photo may have several diseases, several can be chosen.
 * @param {import("../config.js").Model} model
 * @param {string[] | null | undefined} earlier
 */
function labelOptions(model, earlier) {
  const type = model.annotation === "label" || model.votes ? "radio" : "checkbox";
  const names = model.annotation === "label" ? model.classes : [...model.healthy, ...model.diseases];
  const classes = names.map((name) => {
    const option = choice(type, "label", classPhrase(name).text, earlier?.includes(name) ?? false);
    option.input.value = name;
    return option;
  });
  const none = choice(type, "label", say("no_disease"), earlier?.length === 0);
  const other = choice(type, "label", say("other"), earlier === null);
  none.input.id = "none";
  other.input.id = "other";
  const offersNone = model.annotation !== "label" && model.healthy.length === 0;
  const list = element(
    "fieldset",
    "stack",
    offersNone && none.label,
    ...classes.map(({ label }) => label),
    other.label,
  );
  list.addEventListener("change", ({ target }) => {
    const standsAlone = target === none.input || target === other.input;
    for (const { input } of standsAlone ? [none, other, ...classes] : [none, other]) {
      if (input !== target) {
        input.checked = false;
      }
    }
  });

  /** The labels, or null for something else, or undefined while nothing is chosen. */
  function chosen() {
    const labels = classes.filter(({ input }) => input.checked).map(({ input }) => input.value);
    if (labels.length > 0 || none.input.checked) {
      return labels;
    }
    return other.input.checked ? null : undefined;
  }
  return { list, chosen };
}
