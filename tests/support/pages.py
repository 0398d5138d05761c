"""Runs JavaScript in Chromium or Firefox, in a page on plain http, as a phone on a LAN has it.

It needs no driver: the page asks a server on loopback for work. That server is also the browser's proxy, and refuses
every host but its own made-up one, so the browser reaches nothing else.

    with open_page("firefox", tmp_path) as page:
        page.call("async (url) => (await edgeplant.loadBundle(url)).classes", page.serve(bundle))

The page has the globals `ort` and `edgeplant`, and the runtime's modules under /runtime/. Arrays of numpy and typed
arrays travel as each other, without their shapes.
"""

import base64
import contextlib
import json
import mimetypes
import os
import queue
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pytest

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.web import RUNTIME_FOLDER
from edgeplant.web.engine_files import SCRIPT, engine_folder
from tests.support.servers import program

BROWSERS = ("chromium", "firefox")
HOST = "leaves.test"
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
_PAGE = """<!doctype html>
<meta charset="utf-8">
<script src="/engine/%s"></script>
<script type="module">
  const arrays = { uint8: Uint8Array, int32: Int32Array, float32: Float32Array, float64: Float64Array };
  const unpacked = (_, value) =>
    value?.$array ? new arrays[value.$array](Uint8Array.fromBase64(value.bytes).buffer) : value;
  const packed = (_, value) => {
    if (!ArrayBuffer.isView(value)) return value;
    const $array = Object.keys(arrays).find((name) => value instanceof arrays[name]) ?? "uint8";
    return { $array, bytes: new Uint8Array(value.buffer, value.byteOffset, value.byteLength).toBase64() };
  };
  for (let answer = {}; ; ) {
    const response = await fetch("/work", { method: "POST", body: JSON.stringify(answer, packed) });
    const { script, values } = JSON.parse(await response.text(), unpacked);
    try {
      globalThis.edgeplant = await import("/runtime/index.js");
      answer = { value: (await (0, eval)(script)(...values)) ?? null };
    } catch (error) {
      answer = { error: `${error}\\n${error.stack}` };
    }
  }
</script>
"""


class PageError(Exception):
    """What a script threw: its name, its message and its stack."""


def engine_or_skip():
    """The folder of onnxruntime-web's files. Tests fetch them only with npm, and never from the CDN."""
    if not os.environ.get("EDGEPLANT_WEB_ENGINE"):
        program("npm")
    try:
        return engine_folder()
    except EdgeplantError as error:
        pytest.skip(str(error))


class Page:
    def __init__(self, engine):
        self.folders = {"engine": engine, "runtime": RUNTIME_FOLDER}
        self.requests = queue.Queue()
        self.answers = queue.Queue()

    def serve(self, path):
        """The address at which the page finds a file or a folder."""
        path = Path(path).absolute()
        name = f"files-{len(self.folders)}"
        self.folders[name] = path if path.is_dir() else path.parent
        return f"/{name}" if path.is_dir() else f"/{name}/{quote(path.name)}"

    def call(self, function, *values, timeout_s=300):
        """Call a function, given as its source, and return what it returns or promises."""
        self.requests.put(json.dumps({"script": function, "values": values}, default=_packed))
        answer = json.loads(self.answers.get(timeout=timeout_s), object_hook=_unpacked)
        if "error" in answer:
            raise PageError(answer["error"])
        return answer["value"]


def _packed(array):
    return {"$array": array.dtype.name, "bytes": base64.b64encode(array.tobytes()).decode()}


def _unpacked(value):
    return np.frombuffer(base64.b64decode(value["bytes"]), value["$array"]) if "$array" in value else value


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        name, _, rest = unquote(address.path).lstrip("/").partition("/")
        folder = self.server.page.folders.get(name)
        if address.hostname != HOST:
            self.send_error(403)
        elif not name:
            self._send((_PAGE % SCRIPT).encode(), "text/html")
        elif folder and (path := folder / rest).is_file():
            self._send(path.read_bytes(), _TYPES.get(path.suffix) or mimetypes.guess_type(path)[0] or "text/plain")
        else:
            self.send_error(404)

    def do_POST(self):
        if self.path != f"http://{HOST}/work":
            self.send_error(403)
            return
        answer = self.rfile.read(int(self.headers["Content-Length"]))
        if answer != b"{}":
            self.server.page.answers.put(answer)
        if request := self.server.page.requests.get():
            self._send(request.encode(), "application/json")

    def _send(self, content, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def _chromium(profile, port):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}"]
    flags += [f"--proxy-server=127.0.0.1:{port}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--remote-debugging-pipe"]  # without which a headless one ends when its page has loaded
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    return ["sh", "-c", 'exec "$@" 3<&0 4>/dev/null', "sh", program("chromium"), *flags]


def _firefox(profile, port):
    preferences = {
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": port,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": port,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "dom.security.https_first": False,
        "dom.max_script_run_time": 0,
        "dom.ipc.processPrelaunch.enabled": False,
        "browser.aboutwelcome.enabled": False,
        "browser.preonboarding.enabled": False,
        "browser.newtabpage.enabled": False,
        "browser.startup.homepage_override.mstone": "ignore",
        "datareporting.policy.dataSubmissionEnabled": False,
    }
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    return [program("firefox-esr"), "--headless", "--no-remote", "--profile", str(profile)]


@contextlib.contextmanager
def open_page(browser, folder):
    """Yield a Page in one of BROWSERS, whose profile goes into `folder`. It is ended after half an hour at most."""
    profile = folder / f"{browser}-profile"
    profile.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        command = {"chromium": _chromium, "firefox": _firefox}[browser](profile, server.server_port)
        server.page = Page(engine_or_skip())
        server.handle_error = lambda *_: None  # the browser drops its connections as it ends
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = ["timeout", "1800", *command, f"http://{HOST}/"]
        with subprocess.Popen(command, **streams, start_new_session=True) as process:
            try:
                yield server.page
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                server.page.requests.put(None)
                server.shutdown()
