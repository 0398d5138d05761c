"""The manual quotes the code, and must follow it."""

import ast
import pkgutil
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


def resolves(dotted_name):
    """Whether a name such as `edgeplant.workflows.train` is a module, or something in one."""
    try:
        pkgutil.resolve_name(dotted_name)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_python_name_in_the_manual_imports():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    names = set(re.findall(r"(?<![\w/.-])edgeplant(?:\.\w+)+", text))
    for module, imported in re.findall(r"^from (edgeplant[\w.]*) import ([\w, ]+)", text, re.MULTILINE):
        names.update(f"{module}.{name.strip()}" for name in imported.split(","))
    names.update(f"edgeplant.{name}" for name in re.findall(r"(?<![\w/.-])((?:field|workflows)\.\w+)\(", text))
    assert len(names) > 8
    assert [name for name in sorted(names) if not resolves(name)] == []
