"""The manual quotes the code, and must follow it."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

from edgeplant.store.recipe import Recipe

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "edgeplant"
# Such as search.yaml and field.json, which edgeplant writes, and which look like names in a package.
OUTPUT_SUFFIXES = (".json", ".jsonl", ".yaml", ".html", ".sqlite", ".csv", ".png")
OTHER_PROGRAMS = {"edgeplant: command not found", "ensurepip is not available", "Invalid requirement"}
CLICKS = {"Missing argument 'BUNDLE'"}


def test_every_message_under_troubleshooting_is_one_that_edgeplant_gives():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py"))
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


def quoted_in_architecture(pattern):
    """Return what docs/architecture.md has in backticks, outside code blocks. NAME marks what is yet to be written."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    prose = re.sub(r"^ *```.*?^ *```", "", page, flags=re.MULTILINE | re.DOTALL)
    quoted = {text.partition("(")[0] for text in re.findall(r"`([^`]+)`", prose)}
    return sorted(text for text in quoted if re.fullmatch(pattern, text) and not re.search(r"(?<![A-Z])NAME", text))


def is_in_repository(path):
    """Whether a path exists from the root or from the package. A module may be given by the end of its path."""
    pattern = path.rstrip("/")
    if any(ROOT.glob(pattern)) or any(PACKAGE.glob(pattern)):
        return True
    return path.endswith(".py") and (any(PACKAGE.rglob(pattern)) or any((ROOT / "tests").rglob(pattern)))


def test_every_path_in_the_architecture_exists():
    folders = {path.name for path in (*ROOT.iterdir(), *PACKAGE.iterdir()) if path.is_dir()}
    # Other paths are those of an output folder, such as work/progress.json.
    paths = [
        text
        for text in quoted_in_architecture(r"[\w.*-][\w./*-]*")
        if text.endswith(".py") or ("/" in text and text.partition("/")[0] in folders)
    ]
    assert len(paths) > 20
    assert [path for path in paths if not is_in_repository(path)] == []


def modules_by_class():
    """Return the modules that define a class of each name."""
    modules = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for name in re.findall(r"^class (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE):
            modules.setdefault(name, []).append(module)
    return modules


def has_member(module, class_name, member):
    kind = pkgutil.resolve_name(f"{module}:{class_name}")
    return hasattr(kind, member) or any(member in inspect.get_annotations(base) for base in kind.__mro__)


def test_every_dotted_name_in_the_architecture_exists():
    """A name that starts with a package is a module, a member of one or a recipe key. One may start with a class."""
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    recipe_keys = Recipe().flat()
    classes = modules_by_class()
    missing = []
    for name in quoted_in_architecture(r"[A-Za-z_]\w*(\.\w+)+"):
        first, second, *_ = name.split(".")
        if name.endswith((".py", ".md", *OUTPUT_SUFFIXES)):
            continue
        if first[0].isupper() and not first.isupper():
            found = any(has_member(module, first, second) for module in classes.get(first, ()))
        elif first == "edgeplant" or first in packages:
            is_recipe_key = any(f"{key}.".startswith(f"{name}.") for key in recipe_keys)
            found = is_recipe_key or resolves(f"edgeplant.{name.removeprefix('edgeplant.')}")
        else:
            continue  # another library's name, or a variable's attribute
        if not found:
            missing.append(name)
    assert missing == []
