"""Reads the manual's pages, and follows a guide as its reader would."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
_BLOCK = re.compile(
    r'^ *```(?P<language>\w*)(?: title="(?P<file>.+?)")?\n(?P<code>.*?)^ *```', re.MULTILINE | re.DOTALL
)


def code_in(text, language):
    """Return the text of each code block in that language."""
    return [block["code"] for block in _BLOCK.finditer(text) if block["language"] == language]


def quoted_in(text):
    """Return what stands in backticks, outside code blocks."""
    return re.findall(r"`([^`]+)`", _BLOCK.sub("", text))


def commands_in(text):
    """Return the lines of shell that call edgeplant."""
    lines = "".join(code_in(text, "sh")).replace("\\\n", " ").splitlines()
    return [line.strip() for line in lines if line.strip().startswith("edgeplant ")]


def arguments_of(command):
    return shlex.split(command, comments=True)[1:]


class Guide:
    """A page's commands, which run in the working folder and in their order, as they stand but for `substitutions`."""

    def __init__(self, page, cli, substitutions):
        self.text = (DOCS / page).read_text(encoding="utf-8")
        self._cli = cli
        for theirs, ours in substitutions.items():
            assert theirs in self.text
            self.text = self.text.replace(theirs, ours)
        self._left = commands_in(self.text)

    def write_files(self):
        """Save the code blocks that have a file's name as their title."""
        for block in _BLOCK.finditer(self.text):
            if block["file"]:
                Path(block["file"]).write_text(block["code"], encoding="utf-8")

    def run(self, *starts, code=0):
        """Run the next commands, which must start with these words. Returns the last one's result."""
        for start in starts:
            arguments = arguments_of(self.skip(start))
            assert all("@127.0.0.1:" in argument for argument in arguments if "://" in argument)
            assert not any("0.0.0.0" in argument for argument in arguments)
            result = self._cli(*arguments, code=code)
        return result

    def skip(self, start):
        """Pass over the next command, for which the test stands in."""
        command = self._left.pop(0)
        assert command.startswith(f"edgeplant {start} ")
        return command

    def assert_followed(self, *folders):
        """No command is left, and each file that the page names in these folders is there."""
        assert self._left == []
        named = [text for text in quoted_in(self.text) if re.fullmatch(r"[\w./-]+", text)]
        for folder in folders:
            files = [name for name in named if name.partition("/")[0] == folder]
            assert files, folder
            assert [name for name in files if not Path(name).exists()] == []
