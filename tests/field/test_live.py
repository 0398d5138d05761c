"""Live cameras and outlets, against real servers that are killed in mid-run."""

import contextlib
import http.client
import http.server
import itertools
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import EdgeplantError, field
from edgeplant.field.outlets import MqttPublisher
from edgeplant.field.secrets import redacted
from edgeplant.field.server import parse_listening
from edgeplant.field.sources.cameras import escaped
from edgeplant.field.sources.grabber import Lag
from edgeplant.field.sources.pipes import Pipe
from tests.support import servers
from tests.support.scenes import TRUSTING, held, leaf, rows, until, write_video
from tests.support.servers import PASSWORD, USER
from tests.support.stand_ins import write_script


def get(port, path, host="localhost"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", path, headers={"Host": host})
    return (answer := connection.getresponse()).status, answer.read()


@contextlib.contextmanager
def looping(bundle, source, **settings):
    """Yield what it announces."""
    heard, stop = [], threading.Event()
    arguments = {"callback": heard.append, "stop": stop, "threads": 1, "min_confidence": 0.3, **settings}
    (thread := threading.Thread(target=field.run, args=(bundle, source), kwargs=arguments)).start()
    try:
        yield heard
    finally:
        stop.set()
        thread.join()


def test_a_stream_that_drops_and_hangs_and_a_loop_that_is_killed(bundle_of, tmp_path):
    video, out, port = write_video(tmp_path / "a.avi", held(leaf("rust"), 30)), tmp_path / "log", servers.free_port()
    with servers.mediamtx(tmp_path) as server, servers.publisher(video, server.port) as camera:
        source = {"EDGEPLANT_SOURCE": f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{server.port}/cam"}
        command = ["field", "run", bundle_of(), "--out", out, "--serve", port, "--stall", "1.5s", "--threads", 1]
        command = [sys.executable, "-m", "edgeplant", *map(str, command), *TRUSTING]

        def flowing():
            now = time.time()
            until(lambda: rows(out, "frames", f"time > {now + 0.3}"))

        with subprocess.Popen(command, env=os.environ | source, stdout=-1, stderr=-1, text=True) as loop:
            try:
                flowing()
                for fault in (signal.SIGKILL, signal.SIGSTOP):
                    camera.process.send_signal(fault)
                    until(lambda: rows(out, "outages", "ended IS NULL"))
                    camera.kill()
                    camera.start()
                    flowing()
                with socket.create_connection(("127.0.0.1", port)):  # a viewer that never reads or asks
                    page = servers.screenshot(f"http://127.0.0.1:{port}/", tmp_path / "live.png", "390,900")
                assert "<td>rust</td>" in page and "frames a second" in page
                assert cv2.imdecode(np.frombuffer(get(port, "/frame.jpg")[1], np.uint8), 1) is not None
                assert get(port, "/status", host="attacker.example")[0] == 403
                with pytest.raises(EdgeplantError, match="Another loop"):
                    field.run(bundle_of(), [], out)
                flowing()
                (grabber,) = psutil.Process(loop.pid).children()
                shown, counted = page + " ".join(grabber.cmdline()), json.loads(get(port, "/status")[1])["frames"]
                time.sleep(1)
            finally:
                loop.kill()
            shown += "".join(loop.communicate())
        until(lambda: not grabber.is_running() or grabber.status() == psutil.STATUS_ZOMBIE)
        assert len(rows(out, "frames")) >= counted
        with subprocess.Popen(command, env=os.environ | source, stdout=-1, stderr=-1, text=True) as loop:
            try:
                flowing()
            finally:
                loop.terminate()
            assert loop.wait(10) == 0
    assert [session["ended"] is not None for session in rows(out, "sessions")] == [False, True]
    gaps = [gap["kind"] for gap in field.write_report(out)["gaps"]]
    assert gaps.count("camera out") >= 2 and gaps.count("loop off") == 1
    assert not any(b"w0rd" in path.read_bytes() for path in out.glob("*.*")) and "w0rd" not in shown


def test_a_wrong_password_is_named_and_not_shown(bundle_of, tmp_path):
    with servers.mediamtx(tmp_path) as server:
        source = f"rtsp://{USER}:wrong@127.0.0.1:{server.port}/cam"
        stop = threading.Event()
        with pytest.raises(EdgeplantError, match=r"//\*\*\*@127.*refuses the user or password"):
            field.run(bundle_of(), source, callback=lambda _: stop.set(), stop=stop, stall=10)


def test_an_http_camera_that_freezes_is_out_until_it_moves(bundle_of):
    jpegs, frozen = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in held(leaf("rust"), 20)], threading.Event()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=next\r\n\r\n")
            with contextlib.suppress(OSError):
                for jpeg in itertools.cycle(jpegs):
                    jpeg = jpegs[0] if frozen.is_set() else jpeg
                    head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(0.03)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with looping(bundle_of(), f"http://127.0.0.1:{server.server_port}/video", stall=0.6) as heard:
            until(lambda: heard)
            frozen.set()
            until(lambda: len(heard) == 2)
            time.sleep(1.2)  # for a reopening, which shows the same frame
            frozen.clear()
            until(lambda: len(heard) == 3)
            time.sleep(0.3)
        server.shutdown()
    assert [each.status for each in heard] == ["finding", "outage", "outage"]  # and the same leaf only once
    assert "frozen" in heard[1].reason and heard[2].ended - heard[2].time > 1.8


def test_frames_through_gstreamer_keep_their_colours(bundle_of, tmp_path):
    servers.program("gst-launch-1.0")
    (tmp_path / "raw frames").write_bytes(np.stack([*held(leaf("rust"), 200)]).tobytes())
    pipeline = f'filesrc location="{tmp_path}/raw frames" ! rawvideoparse format=bgr width=128 height=128 ! clocksync'
    with looping(bundle_of(), f"gst:{pipeline}", size_wh=(130, 126)) as heard:
        assert (until(lambda: heard)[0].label, heard[0].size_wh) == ("rust", (130, 126))


def test_a_pi_camera_through_a_stand_in(bundle_of, tmp_path, monkeypatch):
    for index, frame in enumerate(held(leaf("rust"), 30)):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), frame)
    script = f'#!/bin/sh\necho "$@" > {tmp_path}/asked\nfor f in {tmp_path}/*.jpg; do cat $f; sleep 0.03; done\n'
    monkeypatch.setenv("PATH", f"{write_script(tmp_path / 'rpicam-vid', script).parent}:{os.environ['PATH']}")
    with looping(bundle_of(), "csi:1") as heard:
        assert until(lambda: heard)[0].label == "rust"
    assert "--camera 1 " in (tmp_path / "asked").read_text()


def test_a_camera_that_never_comes_is_a_failure(cli, bundle_of, tmp_path):
    done = cli("field", "run", bundle_of(), "--source", "/dev/null", "--out", tmp_path, "--duration", "1.5s", code=1)
    assert "No frame came from /dev/null" in done.stderr


def test_messages_wait_for_a_broker_that_is_away_and_the_loop_does_not(bundle_of, tmp_path):
    paho, frames, got = pytest.importorskip("paho.mqtt.client"), queue.Queue(), []
    reader = paho.Client(paho.CallbackAPIVersion.VERSION2)
    reader.on_message = lambda _, __, message: got.append((message.topic, json.loads(message.payload)["photo"]))
    reader.on_connect = lambda *_: reader.subscribe("farm/#", qos=1)
    reader.reconnect_delay_set(0.02, 0.02)
    with servers.mosquitto(tmp_path) as broker:
        reader.connect("127.0.0.1", broker.port)
        reader.loop_start()
        with looping(bundle_of(), iter(frames.get, None), mqtt=f"127.0.0.1:{broker.port}/farm/robot") as heard:
            frames.put(field.Frame(leaf("rust"), photo="before"))
            until(lambda: got)
            broker.kill()
            frames.put(field.Frame(leaf("healthy"), photo="meanwhile"))
            until(lambda: len(heard) == 2)
            broker.start()
            until(lambda: got[-1][1] == "meanwhile")
            frames.put(None)
        reader.disconnect()
    assert list(dict.fromkeys(got)) == [("farm/robot/finding", "before"), ("farm/robot/healthy", "meanwhile")]


def test_a_broker_that_refuses_us_is_not_said_to_have_gone(tmp_path):
    troubles = []
    state = SimpleNamespace(set_trouble=lambda _, message: troubles.append(message), count_lost=lambda *_: None)
    with servers.mosquitto(tmp_path, anonymous="false") as broker:
        publisher = MqttPublisher(f"me:wrong@127.0.0.1:{broker.port}", state)
        until(lambda: len(troubles) >= 2)
        assert all("refuses us" in message for message in troubles)
        publisher.close()


def test_a_cameras_program_is_interrupted_and_given_time_to_release_the_camera(tmp_path):
    script = f"""
import pathlib, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    pathlib.Path({str(tmp_path / "opened")!r}).touch()
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.7)
    pathlib.Path({str(tmp_path / "released")!r}).touch()
"""
    pipe = Pipe([sys.executable, "-c", script], lambda stream: iter(stream.read()), str)
    until((tmp_path / "opened").exists)
    pipe.close()
    assert (tmp_path / "released").exists()


def test_a_token_guards_every_route_and_only_loopback_goes_without(bundle_of):
    assert parse_listening("localhost:81", None) == parse_listening("81", None) == ("127.0.0.1", 81)
    for address in ("0.0.0.0", "[::]:80", "robot.local:80"):
        with pytest.raises(EdgeplantError, match="needs a token"):
            parse_listening(address, None)
    port, token, frames = servers.free_port(), "0123456789+abcdef", queue.Queue()
    with looping(bundle_of(), iter(frames.get, None), serve=str(port), token=token):
        assert until(lambda: get(port, f"/status?token={token}", host="robot.local"))[0] == 200
        assert {get(port, f"{path}?token=%E9")[0] for path in ("/", "/frame.jpg")} == {401}
        frames.put(None)


@given(st.text("@:/?#&=%$ !", max_size=6), st.booleans())
def test_no_part_of_a_password_is_shown(odd, digits):
    password = f"{'12' * digits}{odd}XX{odd}XX"
    for form in ("rtsp://admin:{}@cam:554/1", "http://cam/video?user=admin&pwd={}", "gst:rtspsrc user-pw='{}' ! a"):
        assert "XX" not in redacted(form.format(password))


def test_a_login_is_escaped_and_the_rest_of_an_address_is_not():
    assert escaped("RTSP://me:p@ss#/1@cam/a?b=c") == "rtsp://me:p%40ss%23%2F1@cam/a?b=c"
    assert escaped(plain := "http://cam:80/video?pwd=a@b") == plain
    assert redacted("rtsp://me:pw@cam:554/live/1") == "rtsp://***@cam:554/live/1"


def test_lag_follows_a_backlog_and_not_a_drifting_clock():
    lag = Lag()
    assert max(lag(100 + tick * 1.001, tick) for tick in range(5000)) < 1e-9
    assert lag(100 + 5000 * 1.001 + 0.8, 5000) == pytest.approx(0.8, abs=0.01)
