"""Everything that the app says, in English, and a user's own words in their place."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edgeplant.runtime.files import write_csv
from edgeplant.runtime.vote import HEALTHY


class Phrase(NamedTuple):
    """What the app shows for a class or one of its own words. An empty text is one that was not given."""

    text: str
    advice: str = ""


APP_PREFIX = "app."  # of a key in a words file, where a key without it is a class
LANGUAGE = "language"
NAME = "name"
# The answers that are not a class. Like a class, each may have advice.
ANSWERS = {
    HEALTHY: Phrase("Healthy"),
    "nothing": Phrase("No disease found", "The app knows only some diseases. If the plant looks sick, ask an expert."),
    "no_leaf": Phrase("No leaf found", "Come closer, so that one leaf fills the photo."),
    "unsure": Phrase("Not sure", "Try another leaf or another angle, or ask an expert."),
    "dark": Phrase("Retake: too dark", "Move into the light, and keep your finger off the lens."),
    "glare": Phrase("Retake: too bright", "Shade the leaf with your body or your hand."),
    "blurred": Phrase("Retake: blurred", "Hold the phone still, and tap the leaf to focus."),
    "other": Phrase("Something else"),
}
TEXTS = {
    LANGUAGE: "en",
    NAME: "Leaf check",
    "take_photo": "Take a photo",
    "gallery": "Gallery",
    "live": "Live",
    "history": "History",
    "more": "More",
    "back": "Back",
    "cancel": "Cancel",
    "save": "Save",
    "delete": "Delete",
    "yes": "Yes",
    "not_now": "Not now",
    "tip": "Fill the photo with one leaf, in even light.",
    "loading": "Getting ready",
    "working": "Please wait",
    "ready_offline": "Works with no network",
    "needs_network": "Needs the network to start",
    "install": "Add to the home screen",
    "install_ios": "To keep your history, choose Share, then Add to Home Screen. Open it there once with a network.",
    "latest": "Latest",
    "result": "Result",
    "confidence": "Confidence",
    "perhaps": "Perhaps",
    "severity_leaf": "Share of the leaf affected",
    "severity_frame": "Share of the photo affected",
    "grade": "Grade",
    "advice": "What to do",
    "show_marks": "Show the marks",
    "is_right": "Is this right?",
    "are_marks_right": "Are the name and the marks right?",
    "right": "Right",
    "wrong": "Wrong",
    "change": "Change",
    "what_is_it": "What is it?",
    "no_disease": "No disease",
    "marks_right": "The marks are in the right places",
    "leaf_right": "The outline of the leaf is right",
    "note": "Note",
    "confirmed": "Confirmed by you",
    "corrected": "Corrected by you",
    "app_said": "The app said",
    "ask_place": "Keep the place of each photo? It lets you map the disease later, and stays on this phone.",
    "keep_place": "Keep the place of each photo",
    "no_place": "No place",
    "place_refused": "The phone does not give its place. Allow location in its settings.",
    "place_needs_https": "The phone gives its place only to an https site. Ask for the app's https address.",
    "empty_history": "No photos yet",
    "photos": "Photos",
    "export": "Export",
    "export_help": "One file holds the photos with their places and your corrections. You choose who gets it.",
    "not_exported": "Not yet exported",
    "export_new": "Export the new ones",
    "export_all": "Export all",
    "exported": "The file goes to your downloads.",
    "photos_lost": "Photos that could not be read",
    "check_export": "First make sure that the exported file was saved or sent.",
    "delete_exported": "Delete the exported photos",
    "delete_all": "Delete all photos",
    "cannot_undo": "This cannot be undone.",
    "storage_used": "Storage used",
    "storage_risk": "The phone may clear the history when it runs out of room. Export it often.",
    "storage_full": "Not saved: the storage is full. Export the history, then delete it.",
    "no_storage": "Not saved. Restart the app, and do not use a private tab.",
    "no_history": "The history cannot be opened now. Restart the app, and do not use a private tab.",
    "bad_photo": "This file cannot be opened as a photo.",
    "no_camera": "The camera cannot be opened. Allow it in the phone's settings, or take a photo.",
    "cannot_start": "The app cannot start. Check the network, or update the browser.",
    "try_again": "Try again",
    "failed": "Something went wrong. Try again, or restart the app.",
    "unproven": "This model did not pass its tests. Do not rely on it.",
    "knows": "The app knows only these",
    "private": "No photo leaves this phone unless you export it.",
    "model": "Model",
}
ENGLISH = {key: Phrase(text) for key, text in TEXTS.items()} | ANSWERS


@dataclass(frozen=True)
class Words:
    """A user's own words. What they leave out stays as it was."""

    app: Mapping[str, Phrase] = field(default_factory=dict)  # by the keys of ENGLISH
    classes: Mapping[str, Phrase] = field(default_factory=dict)

    def phrase(self, key: str) -> Phrase:
        own = self.app.get(key, Phrase(""))
        return Phrase(own.text or ENGLISH[key].text, own.advice or ENGLISH[key].advice)

    def class_phrase(self, name: str) -> Phrase:
        own = self.classes.get(name, Phrase(""))
        if name.casefold() == HEALTHY:  # the app has that word too, and one translation serves for both
            return Phrase(own.text or self.phrase(HEALTHY).text, own.advice or self.phrase(HEALTHY).advice)
        return Phrase(own.text or plain_name(name), own.advice)

    @property
    def direction(self) -> str:
        """`rtl` if most letters of the user's words are written from right to left, and else `ltr`."""
        letters = "".join(text for phrase in (*self.app.values(), *self.classes.values()) for text in phrase)
        kinds = Counter(map(unicodedata.bidirectional, letters))
        return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"

    def to_dict(self, classes: Iterable[str]) -> dict[str, Any]:
        return {
            "app": {key: self.phrase(key)._asdict() for key in ENGLISH},
            "classes": [(name, self.class_phrase(name)._asdict()) for name in classes],
        }


def plain_name(name: str) -> str:
    """Write a class such as `tomato___early_blight` as people would."""
    spaced = re.sub(r"[_\s]+", " ", name).strip() or name
    return spaced[:1].upper() + spaced[1:]


def write_template(path: Path, classes: Iterable[str]) -> None:
    """Write a words file with every key and its English, and empty cells to fill in. Excel opens it as UTF-8."""
    english = {APP_PREFIX + key: ENGLISH[key] for key in (LANGUAGE, NAME)}
    english |= {name: Phrase(plain_name(name)) for name in classes}
    english |= {APP_PREFIX + key: ENGLISH[key] for key in (*ANSWERS, *TEXTS)}
    rows = ([key, phrase.text, "", "", phrase.advice] for key, phrase in english.items())
    write_csv(path, ["key", "english", "text", "advice", "english advice"], rows, encoding="utf-8-sig")
