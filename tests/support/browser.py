"""A Chromium that a test can click in, driven through its own pipe, so that it listens on no port."""

import base64
import contextlib
import itertools
import json
import os
import select
import subprocess
import time

from tests.support import servers
from tests.support.scenes import until

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-sync", "--disable-component-update", "--hide-scrollbars", "--remote-debugging-pipe"),
    "--host-resolver-rules=MAP leaves.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Page:
    """One tab, as wide as a phone. `errors` has what its scripts threw."""

    def __init__(self, process):
        self._process = process
        self.pid = process.pid
        self._numbers = itertools.count(1)
        self._unread = b""
        self._session = {}
        self.errors = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        self.call("Runtime.enable")
        self.resize(390, 800)

    def call(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read()).get("id") != number:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
        assert "error" not in message, message
        return message["result"]

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, address):
        self.call("Page.navigate", url=address)
        until(lambda: self("document.readyState === 'complete' && location.href !== 'about:blank'"))

    def __call__(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector="body"):
        return self(f"document.querySelector({json.dumps(selector)})?.innerText ?? ''")

    def mouse(self, kind, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)

    def click_at(self, x, y):
        for kind in ("Pressed", "Released"):
            self.mouse(kind, x, y, button="left", clickCount=1)

    def click(self, selector):
        found = f"document.querySelector({json.dumps(selector)})"
        box = self(f"{found}.scrollIntoView({{block: 'center'}}), {found}.getBoundingClientRect().toJSON()")
        self.click_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def fits_its_width(self):
        return self("document.documentElement.scrollWidth <= innerWidth")

    def screenshot(self, path, whole=False):
        height = self("document.documentElement.scrollHeight")
        clip = {"clip": {"x": 0, "y": 0, "width": self("innerWidth"), "height": height, "scale": 1}} if whole else {}
        picture = self.call("Page.captureScreenshot", captureBeyondViewport=whole, **clip)
        path.write_bytes(base64.b64decode(picture["data"]))

    def _read(self):
        deadline = time.monotonic() + 120
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], max(0, deadline - time.monotonic()))[0], "no answer"
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextlib.contextmanager
def browsing(folder):
    """Yield a Page. Chromium takes its requests on descriptor 3, and answers on 4."""
    flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "-", servers.program("chromium"), *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()
