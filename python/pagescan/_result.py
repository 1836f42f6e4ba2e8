"""A request's rows, for whichever library takes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _arguments, _device, _native, _notebook
from ._device import DeviceBatch
from ._libraries import need
from ._native import Error
from ._reading import Reading

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

# A query that waits for its reader keeps memory, and one of the places that `--max-queries` allows.
_MAX_UNREAD = 8


class Unread:
    """A connection's newest queries that nobody has begun to read. An older one stops, and runs again when read."""

    def __init__(self) -> None:
        self._slots: list[list[Reading]] = []

    def keep(self, slot: list[Reading]) -> None:
        # Two threads here may forget a slot, whose query then only waits for longer.
        self._slots = [*filter(None, self._slots), slot]
        for old in self._slots[:-_MAX_UNREAD]:
            old.clear()


class Result:
    """The rows of a statement or a job.

    `to_arrow`, `to_polars` and `to_pandas` read all the rows, and the result then keeps them. The other ways to read it
    keep none, so reading the result after one of those runs its query again.
    """

    def __init__(self, engine: _native.Engine, start: Callable[[bool], _native.Run], unread: Unread) -> None:
        """`start` is told whether the rows are known to be wanted on the GPU."""
        self._engine, self._start, self._unread = engine, start, unread
        # A list, since taking its item is one step for threads.
        self._slot = [Reading(start(False))]
        self._schema = self._slot[0].schema
        self._table: pyarrow.Table | None = None
        self._stats: dict[str, Any] | None = None
        if self._slot[0].changes:
            self.to_arrow()
        else:
            unread.keep(self._slot)

    def __del__(self) -> None:
        getattr(self, "_slot", []).clear()

    def _take(self, on_device: bool = False) -> Reading:
        with suppress(IndexError):
            reading = self._slot.pop()
            if not on_device or reading.choose_device():
                return reading
            reading.stop()
        reading = Reading(self._start(on_device))
        if not reading.schema.equals(self._schema, check_metadata=True):
            raise Error("the result's columns or files have changed since it was made; run the statement again")
        return reading

    @property
    def schema(self) -> pyarrow.Schema:
        return self._schema

    @property
    def stats(self) -> dict[str, Any] | None:
        """What was pruned, read and decoded where, once the result has been read to its end."""
        return self._stats

    def batches(self) -> Iterator[pyarrow.RecordBatch]:
        """The rows as they arrive. Leaving the loop stops the query."""
        if self._table is not None:
            yield from self._table.to_batches()
            return
        yield from self._follow(self._take())

    def _follow(self, reading: Reading) -> Iterator[Any]:
        yield from reading
        self._stats = reading.stats()

    def device_batches(self) -> Iterator[DeviceBatch]:
        """The rows in a GPU's memory, as they arrive. Those that the GPU has made never pass through the host."""
        if self._table is not None:
            return iter(Reading(self._engine.upload(_arguments.frame(self._table))))
        return self._follow(self._take(on_device=True))

    def to_cudf(self) -> Any:
        """A `cudf.DataFrame` of the device batches."""
        return _device.to_cudf(self._schema, self.device_batches)

    def to_arrow(self) -> pyarrow.Table:
        if self._table is None:
            self._table = need("pyarrow").Table.from_batches(list(self.batches()), self._schema)
        return self._table

    def to_polars(self) -> polars.DataFrame:
        # Polars panics at these.
        for field in self._schema:
            if "decimal256(" in str(field.type):
                raise Error(
                    f"Polars cannot hold the decimals of the column {field.name}; cast it to 38 digits or fewer"
                )
        frame: polars.DataFrame = self._convert("Polars", need("polars").from_arrow, rechunk=False)
        return frame

    def to_pandas(self) -> pandas.DataFrame:
        """Whole numbers with nulls get pandas' nullable types, since floats would round them."""
        pa, pd = need("pyarrow"), need("pandas")

        def convert(table: Any) -> Any:
            frame = table.to_pandas()
            for at, column in enumerate(table.columns):
                if column.null_count and pa.types.is_integer(column.type):
                    nullable = pd.api.types.pandas_dtype(str(column.type).replace("u", "U").replace("i", "I"))
                    frame.isetitem(at, nullable.__from_arrow__(column))
                elif pa.types.is_nested(column.type):
                    frame.isetitem(at, pd.arrays.ArrowExtensionArray(column))
            return frame

        frame: pandas.DataFrame = self._convert("pandas", convert)
        return frame

    def _convert(self, library: str, convert: Callable[..., Any], **options: object) -> Any:
        table = self.to_arrow()
        try:
            return convert(table, **options)
        except Exception as error:
            raise Error(f"{library} cannot hold this result: {error}") from error

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = need("pyarrow").RecordBatchReader.from_batches(self._schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _head(self) -> pyarrow.Table:
        if self._table is not None:
            return self._table
        reading = self._take()
        head = reading.head(_notebook.SHOWN_ROWS + 1)
        self._stats = reading.stats()
        if self._stats is None:
            self._slot = [reading]
            self._unread.keep(self._slot)
        else:
            self._table = head
        return head

    def __repr__(self) -> str:
        return _notebook.as_text(self._head())

    def _repr_html_(self) -> str:
        return _notebook.as_html(self._head())
