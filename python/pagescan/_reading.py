"""One run of a request, from its schema to its last batch."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from . import _native
from ._device import DeviceBatch
from ._libraries import need
from ._notebook import ProgressBar

# Python hears Ctrl-C between two waits.
_WAIT_SECONDS = 0.1


class Reading:
    """It has been planned when this returns. Dropping it stops the query."""

    def __init__(self, run: _native.Run) -> None:
        self._run, self._bar = run, ProgressBar()
        self._ahead: list[Any] = []
        self.schema, self.changes = self._next().schema, run.changes()

    def choose_device(self) -> bool:
        """Asks for the rows on the GPU. False if they are on their way to the host already."""
        return self._run.choose(on_device=True)

    def _next(self) -> Any:
        """A batch, or None at the end. Whatever interrupts the wait stops the query."""
        try:
            while self._run.stats() is None:
                batch = self._run.wait(_WAIT_SECONDS)
                self._bar.update(self._run.progress)
                if isinstance(batch, _native.OnDevice):
                    return DeviceBatch(batch)
                if batch is not None:
                    return need("pyarrow").record_batch(batch)
        except BaseException:
            self.stop()
            raise
        self._bar.end()
        return None

    def head(self, rows: int) -> Any:
        """A table of at least so many rows, if there are as many. They are still there to be iterated over."""
        self._run.choose(on_device=False)
        while sum(map(len, self._ahead)) < rows and (batch := self._next()) is not None:
            self._ahead.append(batch)
        self._bar.end()
        return need("pyarrow").Table.from_batches(self._ahead, self.schema)

    def __iter__(self) -> Iterator[Any]:
        self._run.choose(on_device=False)
        try:
            while self._ahead:
                yield self._ahead.pop(0)
            while (batch := self._next()) is not None:
                yield batch
        finally:
            self.stop()

    def stats(self) -> dict[str, Any] | None:
        """None before the end."""
        stats: dict[str, Any] | None = json.loads(self._run.stats() or "null")
        return stats

    def stop(self) -> None:
        self._run.cancel()
        self._bar.end()
