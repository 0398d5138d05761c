"""Messages and progress in a notebook, which has no terminal and shows no logger's INFO by itself."""

from __future__ import annotations

import logging
import sys

log = logging.getLogger("edgeplant")


def in_notebook() -> bool:
    """Whether this is a Jupyter kernel, as in JupyterLab, Colab or VS Code."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _CellHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(f"Warning: {record.getMessage()}", file=sys.stderr)
        else:
            print(record.getMessage())


def show_log_in_notebook() -> None:
    """In a notebook, show what the command line would, unless the user has set up the `edgeplant` logger."""
    if not in_notebook() or log.handlers:
        return
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    log.addHandler(_CellHandler())
    log.propagate = False  # Colab's root logger has a handler, which would repeat every line


class CellBar:
    """A progress bar in the running cell. It is plain HTML, so it needs no widget extension."""

    def __init__(self, title: str) -> None:
        from IPython.display import display

        self._title = title
        self._handle = display(self._contents("", None), raw=True, display_id=True)

    def show(self, state: str, share: float | None) -> None:
        self._handle.update(self._contents(state, share), raw=True)

    def clear(self) -> None:
        self._handle.update({"text/plain": "", "text/html": ""}, raw=True)

    def _contents(self, state: str, share: float | None) -> dict[str, str]:
        import html

        text = f"{self._title}: {state}" if state else self._title
        value = "" if share is None else f' value="{share:.3f}"'
        return {"text/plain": text, "text/html": f"<progress{value}></progress> {html.escape(text)}"}
