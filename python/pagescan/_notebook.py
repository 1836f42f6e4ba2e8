"""What a notebook shows: a bar while a query runs, and a result's first rows."""

from __future__ import annotations

import html
import sys
import time
from collections.abc import Callable
from typing import Any

SHOWN_ROWS = 10
_CELL_LETTERS = 60
_PAUSE_SECONDS = 0.5


class ProgressBar:
    """It appears once a wait has been long, and only in a notebook."""

    def __init__(self) -> None:
        self._started, self._due = time.monotonic(), _PAUSE_SECONDS
        self._display: Any = None

    def update(self, share: Callable[[], float | None]) -> None:
        ipython, seconds = sys.modules.get("IPython"), time.monotonic() - self._started
        if seconds < self._due or ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
            return
        done, self._due = share(), seconds + _PAUSE_SECONDS
        value = f' value="{done:.3f}"' if done else ""
        self._show(f"<progress{value}></progress> {seconds:.0f} s")

    def end(self) -> None:
        if self._display:
            self._show("")

    def _show(self, markup: str) -> None:
        if self._display:
            self._display.update({"text/html": markup}, raw=True)
        else:
            self._display = sys.modules["IPython.display"].display({"text/html": markup}, raw=True, display_id=True)


def _cell(value: Any) -> str:
    try:
        text = str(value.as_py()) if value.is_valid else "NULL"
    except (OverflowError, ValueError):  # Python's own times end with the year 9999.
        text = repr(getattr(value, "value", "…"))
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[: _CELL_LETTERS + 1])
    return text if len(text) <= _CELL_LETTERS else text[: _CELL_LETTERS - 1] + "…"


def _lines(head: Any) -> list[list[str]]:
    """The names, the types and the first rows."""
    rows = zip(*([_cell(value) for value in column] for column in head.slice(0, SHOWN_ROWS).columns))
    return [head.column_names, [str(field.type) for field in head.schema], *map(list, rows)]


def _caption(head: Any) -> str:
    if len(head) > SHOWN_ROWS:
        return f"the first {SHOWN_ROWS} rows"
    return "done" if not head.num_columns else "1 row" if len(head) == 1 else f"{len(head)} rows"


def as_text(head: Any) -> str:
    """`head` is the whole result, or more of its rows than are shown."""
    lines = _lines(head) if head.num_columns else []
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join([*("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), f"({_caption(head)})"])


def as_html(head: Any) -> str:
    def row(at: int, line: list[str]) -> str:
        tag = "th" if at < 2 else "td"
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line) + "</tr>"

    rows = "".join(row(at, line) for at, line in enumerate(_lines(head)))
    return f"<table>{rows}</table><small>{_caption(head)}</small>"
