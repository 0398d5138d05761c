import base64
import io
import json
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from edgeplant.field.positions.exif import read_exif
from tests.support.geotags import photo_with

HERE = {"latitude": 0.35, "longitude": 32.58, "accuracy": 8}
COPY_THE_ENTRY = """async (count) => {
  const { latestEntries, readDiagnosis } = await import("app/database.js");
  const { entry, files } = await readDiagnosis((await latestEntries(1))[0].id);
  const { storageName } = await import("app/config.js");
  const opening = indexedDB.open(storageName);
  await new Promise((done) => (opening.onsuccess = done));
  const transaction = opening.result.transaction(["entries", "files"], "readwrite");
  for (let number = 0; number < count; number++) {
    transaction.objectStore("entries").add({ ...entry, id: `2000-${10000 + number}` });
    transaction.objectStore("files").add(files, `2000-${10000 + number}`);
  }
  await new Promise((done) => (transaction.oncomplete = done));
}"""

FIX_AFTER_AN_HOUR = """import("app/place.js").then(({ currentPlace }) => {
  const place = currentPlace();
  const later = Date.now() + 3600_000;
  Date.now = () => later;
  return place;
})"""

# iOS closes a database with no event.
CLOSE_THE_DATABASE = """{
  const { transaction } = IDBDatabase.prototype;
  IDBDatabase.prototype.transaction = function (...settings) {
    IDBDatabase.prototype.transaction = transaction;
    this.close();
    return this.transaction(...settings);
  };
}; 0"""
LOSE_THE_LATEST_PHOTO = """import("app/database.js").then(async ({ latestEntries, readDiagnosis }) => {
  const { size } = (await readDiagnosis((await latestEntries(1))[0].id)).files.photo;
  const { slice, arrayBuffer } = Blob.prototype;
  Blob.prototype.slice = function (...ends) {
    return this.size === size ? this : slice.apply(this, ends);
  };
  Blob.prototype.arrayBuffer = function () {
    return this.size === size ? Promise.reject(new DOMException("", "NotFoundError")) : arrayBuffer.call(this);
  };
})"""


def observations_in(export):
    with zipfile.ZipFile(export) as archive:
        return json.loads(archive.read("edgeplant-history.json"))["observations"]


def test_only_a_photo_taken_here_and_now_gets_the_phones_place_and_only_after_a_yes(open_app, photos, tmp_path):
    app = open_app("classify")
    app.call("Browser.setPermission", permission={"name": "geolocation"}, setting="granted")
    app.call("Emulation.setGeolocationOverride", **HERE)
    app.value_of("navigator.storage.persist = async () => (window.askedToPersist = true); 0")
    fresh = tmp_path / "fresh.png"
    fresh.write_bytes(photos.spotted.read_bytes())
    tagged = photo_with(tmp_path / "tagged.jpg", cv2.imread(str(photos.spotted)))
    app.diagnose(fresh)
    app.diagnose(tagged)
    assert app.value_of("askedToPersist")
    app.go_back("home")
    app.press("yes")
    app.wait_until("!document.querySelector('button[name=yes]')")
    app.diagnose(fresh, by="gallery")
    app.diagnose(tagged)  # which is old, though it came from the camera's button
    fresh.touch()
    app.diagnose(fresh)
    app.wait_until("document.querySelector('.place').innerText.includes('0.35000, 32.58000 ± 8 m')")
    app.go_back("home")

    export = app.export(tmp_path / "downloads")
    rows = observations_in(export)
    places = [(row["latitude"], row["longitude"]) for row in rows]
    assert places == [(None, None), (None, None), (None, None), (-20.6, -41.5), (0.35, 32.58)]
    assert rows[3]["time"] == "2026-05-04T12:00:00.000Z"
    with zipfile.ZipFile(export) as archive:
        assert not Image.open(io.BytesIO(archive.read(rows[1]["photo"]))).getexif()

    assert app.value_of(FIX_AFTER_AN_HOUR) is None

    read = "async (text) => (await import('app/exif.js')).readExif(new Blob([Uint8Array.fromBase64(text)]))"
    rng = np.random.default_rng(0)
    for _ in range(15):
        degrees = [(float(rng.integers(most)), float(rng.integers(60)), rng.integers(6000) / 100) for most in (90, 180)]
        gps = {"_1": rng.choice(["N", "S"]), "_2": degrees[0], "_3": rng.choice(["E", "W"]), "_4": degrees[1]}
        jpeg = photo_with(tmp_path / "any.jpg", zone=f"-0{rng.integers(10)}:30", **gps).read_bytes()
        time, position = read_exif(tmp_path / "any.jpg")
        found = app.value_of(f"({read})('{base64.b64encode(jpeg).decode()}')")
        assert found["timeMs"] == 1000 * time
        assert (found["place"]["latitude"], found["place"]["longitude"]) == pytest.approx(
            (position.latitude, position.longitude)
        )
        damaged = bytearray(jpeg[: rng.integers(1, 300)])
        damaged[rng.integers(len(damaged))] = 255
        assert set(app.value_of(f"({read})('{base64.b64encode(damaged).decode()}')")) == {"timeMs", "place"}


@pytest.mark.long
def test_a_full_storage_is_said_and_deleting_asks_first(open_app, host, photos, tmp_path):
    app = open_app("classify")
    origin = host.url.rstrip("/")
    app.call("Storage.overrideQuotaForOrigin", origin=origin, quotaSize=1)
    assert app.diagnose(photos.spotted)[0] == "Rust"
    assert "the storage is full" in app.text(".notice") and not app.count("button[name=right]")
    app.call("Storage.overrideQuotaForOrigin", origin=origin)
    app.diagnose(photos.rusty)
    app.diagnose(photos.spotted)
    assert not app.count(".notice")
    app.press("delete")
    app.press("cancel")
    app.press("delete")
    app.press("delete", then="home")
    assert app.count(".entry") == 1

    app.call("Storage.overrideQuotaForOrigin", origin=origin, quotaSize=1)
    assert len(observations_in(app.export(tmp_path / "downloads"))) == 1
    app.press("delete_all")
    app.press("delete")
    app.wait_for("button[name=export_all]:disabled")


def test_a_closed_database_or_a_lost_photo_loses_nothing_else(open_app, photos, tmp_path):
    app = open_app("classify")
    app.value_of(CLOSE_THE_DATABASE)
    app.diagnose(photos.rusty)
    assert not app.count(".notice")
    app.confirm()
    app.diagnose(photos.spotted)
    app.confirm()
    app.go_back("home")

    app.value_of(LOSE_THE_LATEST_PHOTO)
    export = app.export(tmp_path / "downloads")
    assert "could not be read: 1" in app.text("#toast")
    kept, _ = observations_in(export)
    with zipfile.ZipFile(export) as archive:
        assert [name for name in archive.namelist() if name.endswith(".jpg")] == [kept["photo"]]
        assert len(archive.read("dataset/_classes.csv").splitlines()) == 2
    app.value_of("toast.replaceChildren()")
    for button, warning in (("delete_exported", "was saved or sent"), ("delete_all", "Not yet exported: 1")):
        app.press(button)
        assert warning in app.text("#sheet")
        app.press("cancel")

    app.value_of("IDBDatabase.prototype.transaction = null")
    app.go_back("history")
    assert "cannot be opened now" in app.text(".notice")


@pytest.mark.slow
def test_thousands_of_photos_are_listed_a_page_at_a_time_and_exported_in_parts(open_app, photos, tmp_path):
    app = open_app("classify")
    app.diagnose(photos.spotted)
    app.value_of(f"({COPY_THE_ENTRY})(2100)")
    app.go_back("home")
    app.press("history", then="history")
    assert app.count(".entry") == 30
    app.value_of("document.querySelector('li:last-child').scrollIntoView()")
    app.wait_for("li:nth-child(60)")
    app.tap("li:nth-child(40) .entry")
    app.wait_for_screen("result")
    app.go_back("history")
    assert 0 < app.page.box("li:nth-child(40)")["top"] < 750
    app.go_back("home")

    first = observations_in(app.export(tmp_path / "first"))
    app.go_back("history")
    app.go_back("home")
    second = observations_in(app.export(tmp_path / "second", "export_new"))
    assert (len(first), len({row["id"] for row in first + second})) == (2000, 2101)
