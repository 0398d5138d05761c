"""A page in Chromium, with real keys, touches and downloads. It is driven through pipes, so it opens no port."""

import base64
import itertools
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

from tests.support.servers import program

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)


class Page:
    def __init__(self, process):
        self._process = process
        self._numbers = itertools.count(1)
        self._unread = b""
        self._events = []
        self.dialogs = []  # the kinds of those that have opened; each is accepted
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")

    def call(self, method, **params):
        number = self._send(method, **params)
        while (message := self._receive()).get("id") != number:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _send(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        return number

    def _receive(self):
        while b"\0" not in self._unread:
            received = self._process.stdout.read(1 << 20)
            assert received, "Chromium has gone"
            self._unread += received
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if message.get("method") == "Page.javascriptDialogOpening":
            self.dialogs.append(message["params"]["type"])
            self._send("Page.handleJavaScriptDialog", accept=True)
        return message

    def wait_for(self, method, **params):
        while True:
            event = self._events.pop(0) if self._events else self._receive()
            if event.get("method") == method and params.items() <= event["params"].items():
                return

    def open(self, file, size_wh, touch=False):
        width, height = size_wh
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=touch)
        self.call("Emulation.setTouchEmulationEnabled", enabled=touch)
        self._events.clear()
        self.call("Page.navigate", url=file.as_uri())
        self.wait_for("Page.loadEventFired")

    def value_of(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def box(self, selector):
        return self.value_of(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")

    def press(self, *keys):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key if len(key) == 1 else "")
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def tap(self, selector):
        box = self.box(selector)
        centre = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.value_of("window.tapped = new Promise((done) => addEventListener('click', done, {once: true})); 0")
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[centre], timestamp=(now := time.time()))
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[], timestamp=now + 0.05)
        late = "new Promise((_, fail) => setTimeout(fail, 20000, 'the tap gave no click'))"
        self.value_of(f"Promise.race([tapped, {late}]).then(() => 0)")

    @contextmanager
    def downloading(self, folder):
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder), eventsEnabled=True)
        yield
        self.wait_for("Browser.downloadProgress", state="completed")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


@contextmanager
def chromium(profile, *further_flags):
    """Chromium reads its commands from descriptor 3, and answers on 4. It is ended after ten minutes at most."""
    flags = [*FLAGS, *further_flags, f"--user-data-dir={profile}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["sh", "-c", 'exec timeout 600 "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program("chromium"), *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes, start_new_session=True) as process:
        try:
            yield Page(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
