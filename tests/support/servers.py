"""Real servers on loopback, which a test can kill and start again."""

import functools
import operator
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scenes import until

USER, PASSWORD = "robot", "p@ss#w0rd"


def program(name):
    """`.ci/run` puts mediamtx beside the virtual environment."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(Path(sys.prefix, "servers", "bin"))])
    return shutil.which(name, path=path) or pytest.skip(f"install {name}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Program:
    def __init__(self, command, port=None):
        self.command, self.port, self.process = list(map(str, command)), port, None

    def start(self):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self.process = subprocess.Popen(self.command, **quiet)
        if self.port:
            until(lambda: socket.create_connection(("127.0.0.1", self.port)).close() or True, 10)
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


def mediamtx(folder):
    """Anyone may publish, and only USER may read."""
    port, others = free_port(), ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")
    lines = [f"rtspAddress: 127.0.0.1:{port}", "rtspTransports: [tcp]", *(f"{name}: no" for name in others)]
    lines += ["authInternalUsers:", "- {user: any, permissions: [{action: publish}]}"]
    lines += [f"- {{user: {USER}, pass: '{PASSWORD}', permissions: [{{action: read}}]}}", "paths: {all_others: {}}"]
    (folder / "mediamtx.yml").write_text("\n".join(lines) + "\n")
    return Program([program("mediamtx"), folder / "mediamtx.yml"], port)


def publisher(video, port, codec="libx264 -preset ultrafast -tune zerolatency -g 15 -pix_fmt yuv420p"):
    source = [program("ffmpeg"), "-re", "-stream_loop", "-1", "-i", video, "-c:v", *codec.split()]
    return Program([*source, "-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://127.0.0.1:{port}/cam"])


def mosquitto(folder, anonymous="true"):
    port = free_port()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous {anonymous}\n")
    return Program([program("mosquitto"), "-c", folder / "mosquitto.conf"], port)


def gpsd(device):
    """Without -G it listens on loopback alone."""
    return Program([program("gpsd"), "-N", "-n", "-b", "-S", port := free_port(), device], port)


def sentence(body):
    return f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n".encode()


def screenshot(address, picture, size="900,1400"):
    """The page's document, once its scripts have run."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --hide-scrollbars --virtual-time-budget=600 --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    own = [f"--user-data-dir={picture}.profile", f"--screenshot={picture}", f"--window-size={size}"]
    own += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command = [program("chromium"), *flags.split(), *own, address]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
