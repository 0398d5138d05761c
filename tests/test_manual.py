"""The manual quotes the code, and must follow it."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OTHER_PROGRAMS = {"edgeplant: command not found", "ensurepip is not available", "Invalid requirement"}
CLICKS = {"Missing argument 'BUNDLE'"}


def test_every_message_under_troubleshooting_is_one_that_edgeplant_gives():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "edgeplant").rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    page = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| ((?:`[^`]+`(?:, )?)+)", page, re.MULTILINE)
    quoted = {message for cell in cells for message in re.findall("`([^`]+)`", cell)}
    assert len(quoted) > 30
    assert {message for message in quoted - OTHER_PROGRAMS - CLICKS if message not in texts} == set()
