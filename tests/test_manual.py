"""The manual quotes the code, and must follow it."""

import ast
import inspect
import pkgutil
import re

import click
import pytest
import yaml

from edgeplant import field, workflows
from edgeplant.cli import main
from edgeplant.store.recipe import Recipe, read_recipe
from tests.support.manual import DOCS, PAGES, ROOT, arguments_of, code_in, commands_in, quoted_in

PACKAGE = ROOT / "edgeplant"
# Such as search.yaml and field.json, which edgeplant writes, and which look like names in a package.
OUTPUT_SUFFIXES = (".json", ".jsonl", ".yaml", ".html", ".sqlite", ".csv", ".png")
OTHER_PROGRAMS = {"edgeplant: command not found", "ensurepip is not available", "Invalid requirement"}
CLICKS = {"Missing argument 'BUNDLE'"}

FILE_SUFFIXES = (*OUTPUT_SUFFIXES, ".onnx", ".xml", ".bin", ".tflite", ".md")
OTHER_FLAGS = {"--bind", "--directory"}  # of Python's http.server


def whole_manual():
    return "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def parse(arguments):
    """Have the command line parse the arguments, without running anything. A wrong one raises a UsageError."""
    command = main
    while isinstance(command, click.Group):
        name, *arguments = arguments
        assert name in command.commands, f"edgeplant has no command {name}"
        command = command.commands[name]
    return command.make_context(name, arguments).params


def flags_of(command):
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    for subcommand in getattr(command, "commands", {}).values():
        flags |= flags_of(subcommand)
    return flags


def test_a_wrong_command_does_not_parse():
    for wrong in ("--budget soon --out study", "--budgets 20m --out study", "--budget 20m"):
        with pytest.raises(click.UsageError):
            parse(arguments_of(f"edgeplant search leaves {wrong}"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page):
    text = page.read_text(encoding="utf-8")
    inline = [each for each in quoted_in(text) if re.match(r"edgeplant [a-z]", each)]
    indented = re.findall(r"^ {4,}(edgeplant [a-z].*)", text, re.MULTILINE)
    for command in commands_in(text) + inline + indented:
        try:
            parse(arguments_of(command))
        except click.UsageError as error:
            # The benchmarks name commands to state a method, and leave out the folders.
            if page.name != "benchmarks.md" or not isinstance(error, click.MissingParameter):
                pytest.fail(f"{command}: {error.format_message()}")


def test_every_flag_in_the_prose_exists():
    texts = (page.read_text(encoding="utf-8") for page in PAGES)
    quoted = " ".join(each for text in texts for each in quoted_in(text))
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", quoted))
    assert len(named) > 80
    assert named - flags_of(main) - {"--help"} - OTHER_FLAGS == set()


def test_every_recipe_key_exists():
    keys = Recipe().flat()
    sections = {key.partition(".")[0] for key in keys if "." in key}
    texts = [page.read_text(encoding="utf-8") for page in PAGES if page.name != "architecture.md"]
    lines = [line for text in texts for line in (*quoted_in(text), *commands_in(text))]
    named = {name for line in lines for name in re.findall(r"(?:^|--set )([a-z]+(?:\.[a-z_]+)+)(?:$|[=:])", line)}
    named = {name for name in named if name.partition(".")[0] in sections and not name.endswith(FILE_SUFFIXES)}
    assert len(named) > 40
    assert [name for name in sorted(named) if not any(f"{key}.".startswith(f"{name}.") for key in keys)] == []


def test_every_recipe_is_valid(tmp_path):
    documents = code_in(whole_manual(), "yaml")
    recipes = [text for text in documents if yaml.safe_load(text).keys() & Recipe.model_fields.keys()]
    assert len(recipes) > 3
    for recipe in recipes:
        (tmp_path / "recipe.yaml").write_text(recipe, encoding="utf-8")
        read_recipe(tmp_path / "recipe.yaml")


def test_every_page_that_the_code_names_exists():
    suffixes = {".py", ".js", ".html", ".yaml", ".ipynb"}
    folders = ("edgeplant", "benchmarks", "calibration", "devices", "examples", "recipes", "tests")
    files = [path for folder in folders for path in (ROOT / folder).glob("**/*.*") if path.suffix in suffixes]
    named = {
        (str(path.relative_to(ROOT)), page)
        for path in files
        if "work" not in path.relative_to(ROOT).parts
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8"))
    }
    assert len(named) > 10
    assert [(path, page) for path, page in sorted(named) if not (ROOT / page).is_file()] == []


def test_the_python_page_has_every_public_function():
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    listed = re.search(r"::: edgeplant\.workflows\n.*?members: (\[.*?\])", page, re.DOTALL)[1]
    assert sorted(yaml.safe_load(listed)) == sorted(workflows.__all__)
    assert sorted(re.findall(r"::: edgeplant\.field\.(\w+)", page)) == sorted(field.__all__)


def test_every_message_under_troubleshooting_is_one_that_edgeplant_gives():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    page = (DOCS / "troubleshooting.md").read_text(encoding="utf-8")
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
    text = whole_manual()
    names = set(re.findall(r"(?<![\w/.-])edgeplant(?:\.\w+)+", text))
    for module, imported in re.findall(r"^from (edgeplant[\w.]*) import ([\w, ]+)", text, re.MULTILINE):
        names.update(f"{module}.{name.strip()}" for name in imported.split(","))
    names.update(f"edgeplant.{name}" for name in re.findall(r"(?<![\w/.-])((?:field|workflows)\.\w+)\(", text))
    assert len(names) > 8
    assert [name for name in sorted(names) if not resolves(name)] == []


def quoted_in_architecture(pattern):
    """Return what docs/architecture.md has in backticks, outside code blocks. NAME marks what is yet to be written."""
    page = (DOCS / "architecture.md").read_text(encoding="utf-8")
    quoted = {text.partition("(")[0] for text in quoted_in(page)}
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
