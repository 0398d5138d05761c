"""The phone app in Chromium, used by touch, and a plain static host for it on loopback."""

import io
import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import engine_spec
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.selftest import cases
from tests.support.chromium import chromium

PORTRAIT = (390, 750)
LAN_HOST = "leaves.test"  # a name for loopback, which to the browser is no secure context
_ONLY_LOOPBACK = f"--host-resolver-rules=MAP {LAN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_PATIENCE_S = 180


def colour_bundle(folder, task, **changes):
    """A bundle of the self-test's, which knows rust and mildew by colour, with its references and a passed gate."""
    case = next(case for case in cases.CASES if case.task == task)
    case.write_bundle(folder, engine_spec("onnxruntime"), "fp32")
    bundle = Bundle(folder, threads=1)
    models = []
    hashes = dict(bundle.manifest.hashes)
    for model, engine in zip(bundle.manifest.models, bundle.engines, strict=True):
        pixels = model.preprocess(cases.photo()).copy()
        outputs = {f"output_0_{index}": output for index, output in enumerate(engine.run(pixels[0]))}
        name = f"{model.name}/references.npz"
        np.savez(folder / name, inputs=pixels, **outputs)
        hashes[name] = sha256_of(folder / name)
        models.append(replace(model, references=name, classes=changes.get("classes", model.classes)))
    changes = {"models": tuple(models), "hashes": hashes, "gate": {"passed": True}, **changes}
    replace(read_manifest(folder), **changes).save(folder)
    return folder


class _Files(SimpleHTTPRequestHandler):
    """It compresses nothing and lets nothing be cached, and notes what it is asked and what it sends."""

    def parse_request(self):
        is_valid = super().parse_request()
        self.server.requests.append((self.command, self.path))
        return is_valid

    def do_GET(self):
        """With `most_bytes`, it breaks off each answer there, and takes requests for the rest of a file."""
        if self.server.most_bytes is None or not self.path.endswith(".bin"):
            return super().do_GET()
        whole = Path(self.translate_path(self.path)).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(whole) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
        self.end_headers()
        return self.copyfile(io.BytesIO(whole[start : start + self.server.most_bytes]), self.wfile)

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        self.server.sent.append((self.path, sum(map(len, self._headers_buffer))))
        super().end_headers()

    def copyfile(self, source, destination):
        self.server.sent.append((self.path, destination.write(source.read())))

    def log_message(self, *_):
        pass


@contextmanager
def static_host(folder, port=0):
    """Yield a server with its `url`, the method and path of its `requests`, and the paths and bytes that it `sent`."""
    with ThreadingHTTPServer(("127.0.0.1", port), partial(_Files, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.requests = []
        server.sent = []
        server.most_bytes = None
        server.handle_error = lambda *_: None  # the browser drops its connections as it ends
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Phone:
    def __init__(self, page):
        self.page = page
        self.call = page.call
        self.value_of = page.value_of
        self.call("Emulation.setTouchEmulationEnabled", enabled=True)
        self.call("Page.setInterceptFileChooserDialog", enabled=True)
        self.resize(PORTRAIT)

    def resize(self, size_wh):
        width, height = size_wh
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=True)

    def visit(self, address, ready=".readiness"):
        """Open the app, and wait until it says whether it works with no network."""
        self.value_of("document.body.replaceChildren()")  # so that the page before is not taken for it
        self.call("Page.navigate", url=str(address))
        self.wait_for(ready)

    def wait_until(self, condition):
        """It asks again and again, since the page may be replaced meanwhile."""
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            with suppress(AssertionError):
                if self.value_of(f"Boolean({condition})"):
                    return
            time.sleep(0.03)
        raise AssertionError(f"never {condition}, on a page that says: {self.text('body')}")

    def wait_for(self, selector):
        self.wait_until(f"document.querySelector({json.dumps(selector)}) && document.getElementById('busy').hidden")

    def wait_for_screen(self, name):
        self.wait_for(f"body[data-screen={name}]")

    def text(self, selector):
        """What is written there, without the marks that set its direction, or None if it is not on the page."""
        text = self.value_of(f"document.querySelector({json.dumps(selector)})?.innerText")
        return text and text.replace("\u2068", "").replace("\u2069", "")

    def count(self, selector):
        return self.value_of(f"document.querySelectorAll({json.dumps(selector)}).length")

    def tap(self, selector):
        self.wait_for(selector)
        self.value_of(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'nearest'}})")
        self.page.tap(selector)

    def press(self, name, then=None):
        """Tap a button, by the key of its word, and wait for the screen that it leads to."""
        self.tap(f"#sheet[open] button[name={name}]" if self.count("#sheet[open]") else f"button[name={name}]")
        if then is not None:
            self.wait_for_screen(then)

    def go_back(self, then):
        """The phone's own back button."""
        history = self.call("Page.getNavigationHistory")
        self.call("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])
        self.wait_for_screen(then)

    def choose(self, *photos, by="take_photo"):
        """Give photos to the chooser that a button opens, and wait until the app has dealt with them."""
        self.press(by)
        self.page.wait_for("Page.fileChooserOpened")
        source = "gallery" if by == "gallery" else "camera"
        self.value_of(f"window.chosen = false; {source}.addEventListener('change', () => (chosen = true))")
        chooser = self.call("Runtime.evaluate", expression=source)["result"]["objectId"]
        self.call("DOM.setFileInputFiles", files=list(map(str, photos)), objectId=chooser)
        self.wait_until("chosen && busy.hidden")

    def diagnose(self, photo, by="take_photo"):
        """The lines of the answer."""
        self.choose(photo, by=by)
        return self.answer()

    def answer(self):
        return [line for line in self.text(".answer").splitlines() if line]

    def confirm(self):
        self.press("right")
        self.wait_for("button[name=change]")

    def correct(self, *choices, marks=False, note=""):
        """`choices` are classes, `#none` or `#other`."""
        self.tap("button:is([name=wrong], [name=what_is_it], [name=change])")
        self.wait_for_screen("correct")
        for choice in choices:
            self.tap(choice if choice.startswith("#") else f"input[value={json.dumps(choice, ensure_ascii=False)}]")
        if marks:
            self.tap("input[name=marks]")
        if note:
            self.tap("textarea")
            self.call("Input.insertText", text=note)
        self.press("save", then="result")

    def export(self, folder, button="export_all"):
        """Go from the first screen to the export, and return the file that the browser downloads."""
        self.press("history", then="history")
        self.press("export", then="export")
        folder.mkdir()
        with self.page.downloading(folder):
            self.value_of("toast.replaceChildren()")
            self.press(button)
            self.wait_for("#toast bdi")
        (file,) = folder.iterdir()
        return file

    def quit(self):
        """Close the browser as its user would, and wait until it has gone."""
        with suppress(AssertionError):
            self.call("Browser.close")
            self.page.wait_for("its end")


@contextmanager
def phone(profile, *flags):
    """Its camera is Chromium's made-up one."""
    with chromium(profile, _ONLY_LOOPBACK, "--use-fake-device-for-media-stream", *flags) as page:
        yield Phone(page)
