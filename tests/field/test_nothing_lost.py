"""Kills, brokers that are away and disks that stay full."""

import contextlib
import json
import shutil
import subprocess
import sys
import threading

import pytest

from edgeplant import field
from edgeplant.field import unlogged, writer
from tests.support import servers
from tests.support.scenes import rows, until
from tests.support.scripted import one_by_one, photos_in, tinted
from tests.support.scripted_loop import start_loop


@contextlib.contextmanager
def subscribed(port):
    """Yield the list to which the broker's messages are added."""
    paho = pytest.importorskip("paho.mqtt.client")
    got, ready = [], threading.Event()
    reader = paho.Client(paho.CallbackAPIVersion.VERSION2)
    reader.on_message = lambda _, __, message: got.append(json.loads(message.payload))
    reader.on_connect = lambda *_: reader.subscribe("edgeplant/#", qos=1)
    reader.on_subscribe = lambda *_: ready.set()
    reader.connect("127.0.0.1", port)
    reader.loop_start()
    assert ready.wait(20)
    yield got
    reader.disconnect()


def test_after_a_kill_the_log_has_every_printed_line_and_the_broker_gets_every_finding(tmp_path):
    photos, out = photos_in(tmp_path / "photos", ["rust"] * 300), tmp_path / "log"
    broker = servers.mosquitto(tmp_path)
    asked = {"source": photos, "out": out, "mqtt": f"127.0.0.1:{broker.port}", "max_disk_mb": 0}
    with start_loop(tmp_path / "bundle", **asked, max_fps=300) as loop:
        printed = [loop.stdout.readline() for _ in range(220)]  # more than are handed to the client at once
        loop.kill()
        printed += loop.stdout.readlines()
    assert {json.loads(line)["id"] for line in printed} <= {row["id"] for row in rows(out, "observations")}
    assert any("broker has yet to get" in notice for notice in field.write_report(out)["notices"])
    with broker, subscribed(broker.port) as got:
        with start_loop(tmp_path / "bundle", **asked) as loop:
            loop.communicate()
        until(lambda: len(got) >= 300)
    logged = rows(out, "observations")
    assert [message["id"] for message in got] == [row["id"] for row in logged]
    assert len({row["photo"] for row in logged}) == len(logged) == 300
    assert rows(out, "messages") == [] and field.write_report(out)["notices"] == []


def test_a_disk_that_stays_full_is_a_failure_that_the_report_tells_of_and_a_second_run_mends(model, tmp_path):
    photos, out = photos_in(tmp_path / "photos", ["rust", "healthy"] * 30), tmp_path / "log"
    asked = {"source": photos, "out": out, "max_disk_mb": 0}
    with start_loop(model.folder, **asked, max_fps=100, most_file_bytes=200_000) as loop:
        lines, said = loop.communicate()
    logged = {row["id"] for row in rows(out, "observations")}
    assert loop.returncode == 1 and "is incomplete" in said and 0 < len(logged) < 60
    printed = [json.loads(line) for line in lines.splitlines()]
    assert len(printed) == 60 and {line["id"] for line in printed if line.get("logged", True)} == logged
    summary = field.write_report(out)
    assert summary["lost"] == dict.fromkeys(["frames not logged", "observations not logged"], 60 - len(logged))
    assert f"{60 - len(logged)} observations were not logged" in (out / "report.html").read_text()
    assert "does not have" in summary["notices"][1]

    field.run(model, **asked)
    summary = field.write_report(out)
    assert summary["observations"]["finding"] == summary["observations"]["healthy"] == 30
    assert not any("does not have" in notice for notice in summary["notices"])


def test_frames_that_memory_had_no_room_for_are_a_gap(model, tmp_path, monkeypatch):
    full = threading.Event()
    connect = writer.LogWriter._connect

    def connect_unless_full(self):
        if full.is_set():
            raise OSError("No space left on device")
        return connect(self)

    monkeypatch.setattr(writer.LogWriter, "_connect", connect_unless_full)
    monkeypatch.setattr(writer, "MOST_WAITING", 10)

    def camera():
        yield from one_by_one(model, (field.Frame(tinted("rust", 0), time=index / 10) for index in range(40)))
        full.clear()

    full.set()
    field.run(model, camera(), tmp_path / "log", live=True, stall=60)
    summary = field.write_report(tmp_path / "log")
    (gap,) = summary["gaps"]
    assert (gap["kind"], gap["start"]) == ("not logged", "1970-01-01T00:00:01.000Z")
    assert summary["frames"] + summary["lost"]["frames not logged"] == 40


def test_the_note_of_losses_keeps_its_size_and_its_sums(tmp_path):
    stretches = [unlogged.Unlogged(index, 1, index, index + 0.5, '{"frames not logged": 2}') for index in range(99)]
    unlogged.write_note(tmp_path, stretches)
    kept = unlogged.read_note(tmp_path)
    assert (tmp_path / unlogged.NOTE).stat().st_size == 4096
    assert sum(json.loads(each.lost)["frames not logged"] for each in kept) == 198


def test_a_read_only_card_is_reported_elsewhere_with_what_a_kill_left_in_its_journal(tmp_path):
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("it needs unshare with mount namespaces")
    out = tmp_path / "card"
    with start_loop(
        tmp_path / "bundle", source=photos_in(tmp_path / "photos", ["rust"] * 3), out=out, watch=True
    ) as loop:
        until(lambda: len(list(out.glob("findings/[!.]*"))) == 3)
        assert all(loop.stdout.readline() for _ in range(3))
        loop.kill()
    (out / "field.sqlite-shm").unlink()
    script = 'mount --bind -o ro "$1" "$1"; "$0" -m edgeplant field report "$1" || "$0" -m edgeplant field report "$@"'
    done = subprocess.run(
        [*namespace, "sh", "-c", script, sys.executable, out, "--out", tmp_path / "report"],
        capture_output=True,
        text=True,
    )
    assert "Name another folder with --out" in done.stderr
    assert done.returncode == 0 and "Rust was found in 3 of 3" in done.stdout
    assert len(list((tmp_path / "report" / "findings").iterdir())) == 3
