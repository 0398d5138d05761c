// Getting the history off the phone, and making room.

import { changeEntries, deleteEntries, entryIds } from "../database.js";
import { button, confirmDeletion, element, figure, row, toast, whileBusy } from "../elements.js";
import { exportEntries } from "../exporting.js";
import { backButton, refresh } from "../navigation.js";
import { labelled, megabytes, number, percent, say } from "../words.js";

/** @returns {Promise<import("../navigation.js").Screen>} */
export async function exportScreen() {
  const [all, fresh, exported] = await Promise.all([entryIds(), entryIds(0), entryIds(1)]);
  const usedBytes = (await navigator.storage?.estimate?.().catch(() => null))?.usage;
  const isPersistent = await navigator.storage?.persisted?.();
  const hasBoth = fresh.length > 0 && exported.length > 0;
  const exportAll = button("export_all", "download", () => exportThese(all), hasBoth ? "" : "primary");
  exportAll.disabled = all.length === 0;
  const exportNew = button("export_new", "download", () => exportThese(fresh), "primary");
  // Nothing tells a page whether its download was cancelled.
  const reminder = say("check_export");
  const warning = fresh.length > 0 ? labelled("not_exported", number(fresh.length)) : reminder;
  return {
    title: say("export"),
    body: [
      element("p", "", say("export_help")),
      element(
        "section",
        "card",
        figure("photos", number(all.length)),
        figure("not_exported", number(fresh.length)),
        usedBytes !== undefined && figure("storage_used", megabytes(usedBytes)),
      ),
      !isPersistent && element("p", "small", say("storage_risk")),
      hasBoth && button("delete_exported", "bin", () => deleteThese("delete_exported", exported, reminder), "danger"),
      all.length > 0 && button("delete_all", "bin", () => deleteThese("delete_all", all, warning), "danger"),
    ],
    dock: [hasBoth && exportAll, row(backButton(), hasBoth ? exportNew : exportAll)],
  };
}

/** @param {string[]} ids */
async function exportThese(ids) {
  await whileBusy(async (progress) => {
    const { whole, lostCount } = await exportEntries(ids, (share) => progress(percent(share)));
    const exported = new Set(whole);
    const left = ids.filter((id) => !exported.has(id));
    try {
      await changeEntries([...exported], { exported: 1 });
      await changeEntries(left, { exported: 0 });
    } catch (error) {
      console.warn(error); // a full storage refuses even this, and they then still count as not exported
    }
    await refresh();
    toast(lostCount > 0 ? `${say("exported")} ${labelled("photos_lost", number(lostCount))}` : say("exported"));
  });
}

/**
 * @param {string} word
 * @param {string[]} ids
 * @param {string} warning
 */
async function deleteThese(word, ids, warning) {
  if (await confirmDeletion(word, warning)) {
    await whileBusy(() => deleteEntries(ids));
    await refresh();
  }
}
