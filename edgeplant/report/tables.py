"""Tables as Markdown and LaTeX, with every cell escaped. The first `text_columns` are set left, and the rest right."""

from __future__ import annotations

import re
from collections.abc import Sequence

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$]")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        # At the start of a row, the line break before it would take these two as its own.
        "[": "{[}",
        "*": "{*}",
    }
)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str, text_columns: int) -> str:
    alignments = "|" + "---|" * text_columns + "--:|" * (len(header) - text_columns)
    lines = [_markdown_row(header), alignments, *map(_markdown_row, rows), "", _markdown_text(caption)]
    return "\n".join(lines) + "\n"


def latex_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str, text_columns: int) -> str:
    alignments = "l" * text_columns + "r" * (len(header) - text_columns)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        r"\caption{" + _latex_text(caption) + "}",
        r"\resizebox{\linewidth}{!}{%",
        r"\begin{tabular}{" + alignments + "}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *map(_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_markdown_text, cells)) + " |"


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", _on_one_line(text))


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_latex_text, cells)) + r" \\"


def _latex_text(text: str) -> str:
    return _on_one_line(text).translate(_LATEX_ESCAPES)


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
