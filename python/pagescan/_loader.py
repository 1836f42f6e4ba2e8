"""Shuffled batches for training, which read each page about once.

```text
the table's rows -> blocks of neighbours, shuffled -> one rank's share -> windows, each read at once and shuffled
```
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _arguments, _tensors
from ._libraries import need
from ._native import Error

if TYPE_CHECKING:
    from ._connection import Connection, Path
    from ._result import Result

# A block should be several pages long. Writers end a page at about 1 MiB, and most also at 20,000 rows.
_BLOCK_BYTES, _MAX_BLOCK_ROWS = 4 << 20, 1 << 16
_WINDOW_BYTES, _MAX_WINDOW_ROWS = 256 << 20, 1 << 22
_SAMPLES, _SAMPLE_ROWS = 4, 64

Span = tuple[int, int]


def _cut(spans: list[Span], skip: int, rows: int, step: int) -> Iterator[list[Span]]:
    """Of the spans' rows in turn, `rows` after the first `skip`, in pieces of `step`."""
    piece: list[Span] = []
    room = step
    for start, end in spans:
        start, skip = min(start + skip, end), max(skip - (end - start), 0)
        while (taken := min(end - start, room, rows)) > 0:
            piece.append((start, start + taken))
            start, room, rows = start + taken, room - taken, rows - taken
            if room == 0 or rows == 0:
                yield piece
                piece, room = [], step


class Loader:
    """Iterates over a table of plain Parquet files in shuffled batches, each a dict of tensors by column.

    Ranks that share a `seed` get different rows, and the same number of batches. Each iteration is the next epoch.
    """

    def __init__(
        self,
        connection: Connection,
        table: Path,
        batch_size: int,
        *,
        columns: Sequence[str] | None = None,
        seed: int = 0,
        shuffle: bool = True,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        format: Literal["torch", "numpy", "arrow"] = "torch",
        device: Any = None,
        block_rows: int | None = None,
        window_rows: int | None = None,
    ) -> None:
        if not hasattr(connection, "_job"):
            raise Error("connection must come from pagescan.connect()")
        self._connection, self._table, self._shuffle = connection, table, shuffle
        self._columns = None if columns is None else _arguments.texts("columns", columns)
        self._batch_size, self._seed = _arguments.whole("batch_size", batch_size, 1), _arguments.whole("seed", seed)
        world_size = _arguments.whole("world_size", world_size, 1)
        rank = _arguments.whole("rank", rank, below=world_size)
        self._extent = self._job([]).to_arrow().schema.metadata
        self._table_rows, self._rank, self._epoch = int(self._extent[b"pagescan.rows"]), rank, 0
        self._share = self._table_rows // world_size
        self._rows = self._share - (self._share % self._batch_size if drop_last else 0)

        starts = range(0, self._table_rows, max(self._table_rows // _SAMPLES, _SAMPLE_ROWS))
        sample = self._read([(start, min(start + _SAMPLE_ROWS, self._table_rows)) for start in starts]).to_arrow()
        self._format = _tensors.Format(format, device, sample.schema)
        self._on_device = self._format.is_on_gpu and connection._has_gpu()
        # A sample can miss the large rows, and the files count a repeated value only once.
        stored = int(self._extent[b"pagescan.bytes"]) // max(self._table_rows, 1)
        row_bytes = max(_tensors.value_bytes(sample) // max(len(sample), 1), stored, 1)
        if block_rows is None:
            block_rows = min(max(_BLOCK_BYTES // row_bytes, 1), _MAX_BLOCK_ROWS)
        if window_rows is None:
            window_rows = min(max(_WINDOW_BYTES // row_bytes, 1), _MAX_WINDOW_ROWS)
        self._block_rows = _arguments.whole("block_rows", block_rows, 1)
        self._window_rows = -(-_arguments.whole("window_rows", window_rows, 1) // self._batch_size) * self._batch_size

    def __len__(self) -> int:
        """The batches of one epoch."""
        return -(-self._rows // self._batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration this epoch, as when training is resumed."""
        self._epoch = _arguments.whole("epoch", epoch)

    def __iter__(self) -> Iterator[Any]:
        self._epoch += 1
        return self._batches(self._epoch - 1)

    def _batches(self, epoch: int) -> Iterator[Any]:
        starts = range(0, self._table_rows, self._block_rows)
        order = self._order(len(starts), epoch).tolist() if self._shuffle else range(len(starts))
        blocks = [(starts[at], min(starts[at] + self._block_rows, self._table_rows)) for at in order]
        windows = enumerate(_cut(blocks, self._rank * self._share, self._rows, self._window_rows))
        reader = need("concurrent.futures").ThreadPoolExecutor(1, "pagescan-loader")
        try:
            loads = (reader.submit(self._load, spans, epoch, number) for number, spans in windows)
            ahead = next(loads, None)
            while ahead is not None:
                (window, rows), ahead = ahead.result(), next(loads, None)
                self._format.take_over(window)
                for start in range(0, rows, self._batch_size):
                    yield self._format.batch(window, start, self._batch_size)
        finally:
            reader.shutdown(wait=False, cancel_futures=True)

    def _order(self, count: int, *place: int) -> Any:
        # A seed sequence cannot tell [1] from [1, 0], so the length goes first.
        return need("numpy").random.default_rng([len(place), *place, self._seed]).permutation(count)

    def _job(self, spans: list[Span]) -> Result:
        return self._connection._job(self._table, self._columns, ranges=sorted(spans))

    def _read(self, spans: list[Span]) -> Result:
        result = self._job(spans)
        if result.schema.metadata != self._extent:
            raise Error("the table's files have changed, so its rows' positions may have moved; make a new Loader")
        return result

    def _load(self, spans: list[Span], epoch: int, number: int) -> tuple[Any, int]:
        result, rows = self._read(spans), sum(end - start for start, end in spans)
        batches: Any = result.device_batches() if self._on_device else result.batches()
        # The query runs meanwhile.
        order = self._order(rows, epoch, self._rank, number) if self._shuffle else None
        if self._on_device:
            return self._format.device_window(list(batches), order), rows
        return self._format.window(need("pyarrow").Table.from_batches(batches).replace_schema_metadata(), order), rows
