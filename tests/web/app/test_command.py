import csv
import json
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from edgeplant import workflows
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.web.app_builder import build
from edgeplant.web.app_builder.page import SOURCES
from edgeplant.web.app_builder.server import AppServer
from edgeplant.web.app_builder.words import ANSWERS, ENGLISH
from tests.support.base_install import BASE_INSTALL, base_install
from tests.support.bundle_edits import edited


def test_the_base_install_builds_and_serves_an_app(bundle_for, tmp_path):
    out = tmp_path / "app"
    out.mkdir()
    command = [
        sys.executable,
        "-c",
        BASE_INSTALL,
        "app",
        bundle_for("classify"),
        "--out",
        out,
        "--serve",
        "0",
        "--json",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            built = json.loads(process.stdout.readline())
            assert built["url"].startswith("http://127.0.0.1:")
            assert opener.open(built["url"]).read() == (out / "index.html").read_bytes()
            (out / "notes.html").write_text("not the app's")
            for path in ("notes.html", "files/", "../app/index.html"):
                with pytest.raises(urllib.error.HTTPError, match="404"):
                    opener.open(built["url"] + path)
        finally:
            process.send_signal(signal.SIGINT)
        rest, said = process.communicate()
    assert (process.returncode, rest) == (0, "")
    assert "plain http" in said and "--serve 0.0.0.0:" in said
    assert built["single_file_bytes"] == (out / "single-file.html").stat().st_size


def test_on_the_base_install_a_words_file_names_the_small_extra(bundle_for, tmp_path):
    (tmp_path / "words.csv").write_text("key,text\nrust,Kutu\n")
    done = base_install("app", bundle_for("classify"), "--out", tmp_path / "app", "--words", tmp_path / "words.csv")
    assert done.returncode == 1 and 'pip install "edgeplant[words]"' in done.stderr


def test_an_address_that_cannot_be_served_is_refused_before_anything_is_written(cli, bundle_for, tmp_path):
    with AppServer(tmp_path, "0") as busy:
        for address, message in ((busy.port, "cannot be served"), ("99999", "PORT or HOST:PORT")):
            done = cli("app", bundle_for("classify"), "--out", tmp_path / "app", "--serve", address, code=1)
            assert message in done.output
    assert not (tmp_path / "app").exists()


def test_only_an_earlier_app_is_replaced_and_other_files_stay(cli, bundle_for, tmp_path):
    out = tmp_path / "app"
    assert "overlaps" in cli("app", bundle_for("classify"), "--out", bundle_for("classify") / "app", code=1).output
    cli("app", bundle_for("classify"), "--out", out)
    (out / "CNAME").write_text("leaves.example")
    cli("app", bundle_for("detect"), "--out", out)
    present = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert present == {*json.loads((out / "edgeplant-app.json").read_text())["files"], "edgeplant-app.json", "CNAME"}
    (out / "edgeplant-app.json").unlink()
    assert "not empty" in cli("app", bundle_for("detect"), "--out", out, code=1).output


@pytest.mark.parametrize("gate", [{"passed": False}, None])
def test_a_bundle_that_has_not_passed_its_gate_takes_force(gate, cli, bundle_for, tmp_path):
    failed = edited(bundle_for("classify"), tmp_path / "failed", gate=gate)
    assert "--force" in cli("app", failed, "--out", tmp_path / "app", code=1).output
    assert not (tmp_path / "app").exists()
    assert json.loads(cli("app", failed, "--out", tmp_path / "app", "--force", "--json").stdout)["gate_passed"] is False


def test_a_bundle_that_no_phone_could_load_is_refused(bundle_for, tmp_path, monkeypatch):
    (model,) = json.loads((bundle_for("classify") / "manifest.json").read_text())["models"]
    other = edited(bundle_for("classify"), tmp_path / "other", models=[model | {"engine": "openvino"}])
    with pytest.raises(EdgeplantError, match="--engine onnxruntime"):
        workflows.app(other, tmp_path / "app")
    monkeypatch.setattr(build, "MOST_MODEL_MB", 0.01)
    with pytest.raises(EdgeplantError, match="the limit for an app"):
        workflows.app(bundle_for("classify"), tmp_path / "app")


def test_a_filled_template_is_a_words_file(cli, bundle_for, tmp_path):
    bundle = bundle_for("classify")
    words = tmp_path / "words.csv"
    cli("app", bundle, "--template", words)
    assert "exists" in cli("app", bundle, "--template", words, code=1).output
    cli("app", bundle, "--template", tmp_path / "other.csv", "--min-confidence", 0, code=2)
    with words.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["key"] for row in rows} == {"healthy", "rust", "mildew", *(f"app.{key}" for key in ENGLISH)}
    with words.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"text": "sw" if row["key"] == "app.language" else f"{row['english']}!"} for row in rows)
    cli("app", bundle, "--out", tmp_path / "app", "--words", words)
    manifest = json.loads((tmp_path / "app" / "app.webmanifest").read_text())
    assert (manifest["name"], manifest["lang"], manifest["dir"]) == ("Leaf check!", "sw", "ltr")


def test_the_code_says_every_word_and_no_other():
    code = "\n".join(path.read_text(encoding="utf-8") for path in SOURCES.rglob("*.js"))
    said = set(re.findall(r'\b(?:say|button|figure|labelled|confirmDeletion)\("(\w+)"', code))
    assert len(said) > 40 and said <= set(ENGLISH)
    put_together = {"language", "severity_leaf", "severity_frame", *ANSWERS}
    assert {key for key in ENGLISH if f'"{key}"' not in code} <= put_together
