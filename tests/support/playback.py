"""Playing videos in Chromium."""

import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support import servers

# The picture never arrives before the report has, which keeps the browser on the page until then.
PAGE = """<img src="/wait" hidden><script>
const play = name => new Promise(resolve => {
  const video = document.body.appendChild(Object.assign(document.createElement("video"), {src: name, muted: true}));
  video.onerror = () => resolve({error: video.error.message});
  video.onended = () => resolve({
    seconds: video.duration, width: video.videoWidth, frames: video.getVideoPlaybackQuality().totalVideoFrames,
  });
  video.play();
});
Promise.all(NAMES.map(play)).then(all => fetch("/report/" + encodeURIComponent(JSON.stringify(all))));
</script>"""


def played(folder, names):
    """Play each of a folder's videos to its end, and return its `seconds`, `width` and `frames`, or its `error`."""
    reports = []
    reported = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/report/"):
                reports.extend(json.loads(unquote(self.path.removeprefix("/report/"))))
                reported.set()
            elif self.path == "/wait":
                reported.wait(120)
            super().do_GET()

    (folder / "play.html").write_text(PAGE.replace("NAMES", json.dumps(names)))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            servers.screenshot(f"http://127.0.0.1:{server.server_port}/play.html", folder / "played.png")
        finally:
            server.shutdown()
    return reports
