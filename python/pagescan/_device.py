"""Rows in a GPU's memory, for the libraries that take them from there."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import _native
from ._libraries import need
from ._native import Error

if TYPE_CHECKING:
    import pyarrow

_DLPACK_CUDA = 2


class _OnDevice:
    """It keeps its batch's memory valid, and so does whatever is made of it."""

    def __init__(self, native: _native.OnDevice) -> None:
        self._native = native

    def __len__(self) -> int:
        return self._native.rows

    @property
    def gpu(self) -> int:
        """The CUDA ordinal of the GPU that it lies on."""
        return self._native.gpu

    def __arrow_c_schema__(self) -> object:
        return self._native.__arrow_c_schema__()

    def __arrow_c_device_array__(self, requested_schema: object = None, **options: object) -> tuple[object, object]:
        if unknown := [name for name, value in options.items() if value is not None]:
            raise NotImplementedError(f"unknown options: {', '.join(unknown)}")
        return self.__arrow_c_schema__(), self._native.arrow_array()


class _NoTensor(Error, BufferError):
    """DLPack's consumers expect a `BufferError`."""


class DeviceColumn(_OnDevice):
    """A column of a `DeviceBatch`. Numbers without nulls, and lists of them that have one length, are also a tensor."""

    @property
    def type(self) -> pyarrow.DataType:
        return need("pyarrow").field(self._native).type

    @property
    def null_count(self) -> int:
        return self._native.nulls

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.gpu

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """All work on the values has ended, so any `stream` may read them at once."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise _NoTensor("a column is given only where it lies; take it without copy or device, and copy the tensor")
        try:
            return self._native.tensor(max_version is not None and max_version[0] >= 1, as_bytes=False)
        except Error as error:
            raise _NoTensor(str(error)) from None

    def __repr__(self) -> str:
        return f"<pagescan.DeviceColumn of {len(self)} rows on GPU {self.gpu}: {self.type}>"


class DeviceBatch(_OnDevice):
    """Some of a result's rows on a GPU. `batch[name]` and `batch[position]` give a column."""

    @property
    def schema(self) -> pyarrow.Schema:
        return need("pyarrow").schema(self._native)

    @property
    def from_host(self) -> bool:
        """Whether the rows were made by the CPU or a server, and copied to the GPU."""
        return self._native.from_host

    def __getitem__(self, column: str | int) -> DeviceColumn:
        names = self.schema.names
        if isinstance(column, str) and names.count(column) == 1:
            return DeviceColumn(self._native.child(names.index(column)))
        if isinstance(column, int) and -len(names) <= column < len(names):
            return DeviceColumn(self._native.child(column % len(names)))
        raise Error(f"column: {column!r} is not the name or position of one of {', '.join(names)}")

    def __repr__(self) -> str:
        return f"<pagescan.DeviceBatch of {len(self)} rows on GPU {self.gpu}: {', '.join(self.schema.names)}>"


def _child_names(kind: Any) -> dict[str, Any]:
    """As cuDF wants them, whose own columns have no names."""
    types = need("pyarrow").types
    if types.is_struct(kind):
        return {field.name: _child_names(field.type) for field in kind}
    return {"offsets": {}, "element": _child_names(kind.value_type)} if types.is_list(kind) else {}


def _joined(batches: list[DeviceBatch]) -> Any:
    cudf, plc, schema = need("cudf"), need("pylibcudf"), batches[0].schema
    tables = [plc.Table.from_arrow(batch) for batch in batches]
    table = tables[0] if len(tables) == 1 else plc.concatenate.concatenate(tables)
    children = {field.name: _child_names(field.type) for field in schema}
    frame = cudf.DataFrame.from_pylibcudf(table, metadata={"columns": schema.names, "child_names": children})
    for field in schema:
        if zone := getattr(field.type, "tz", None):
            frame[field.name] = frame[field.name].dt.tz_localize("UTC").dt.tz_convert(_zone_for_cudf(zone))
    return frame


def _zone_for_cudf(zone: str) -> str:
    """It knows zones only by their names."""
    return "UTC" if zone[0] in "+-" else zone


def to_cudf(schema: Any, start: Callable[[], Iterable[DeviceBatch]]) -> Any:
    need("cudf")
    if repeated := {name for name in schema.names if schema.names.count(name) > 1}:
        raise Error(f"cuDF cannot hold two columns named {min(repeated)}; rename one with AS")
    batches = list(start())
    try:
        with need("cupy").cuda.Device(batches[0].gpu):
            return _joined(batches)
    except Exception as error:
        raise Error(
            f"cuDF cannot hold this result, whose types are {', '.join(map(str, schema.types))}: {error}"
        ) from error
