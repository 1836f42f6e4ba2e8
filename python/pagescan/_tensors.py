"""From a window of Arrow rows to the batches that a loader gives."""

from __future__ import annotations

import math
from typing import Any

from ._device import DeviceBatch, DeviceColumn
from ._libraries import need
from ._native import Error


def _is_list(kind: Any) -> bool:
    types = need("pyarrow").types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _leaf(kind: Any) -> Any:
    return _leaf(kind.value_type) if _is_list(kind) else kind


def _is_numeric(kind: Any) -> bool:
    types, leaf = need("pyarrow").types, _leaf(kind)
    return bool(types.is_integer(leaf) or types.is_floating(leaf) or types.is_boolean(leaf))


def value_bytes(table: Any) -> int:
    """Unlike a table's own size, it is the same however its rows were cut into batches."""
    pa, pc = need("pyarrow"), need("pyarrow.compute")

    def size(values: Any) -> int:
        kind = values.type
        if _is_list(kind):
            return size(pc.list_flatten(values))
        if pa.types.is_struct(kind):
            return sum(map(size, values.flatten()))
        if pa.types.is_map(kind):
            return size(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
            return int(pc.sum(pc.binary_length(values), min_count=0).as_py())
        return len(values) * (1 if kind in (pa.null(), pa.bool_()) else int(kind.byte_width))

    return sum(map(size, table.columns))


def _ragged(name: str) -> Error:
    return Error(f"the lists of the column {name} differ in length, so they make no tensor; use format='arrow'")


def _to_numpy(name: str, values: Any) -> Any:
    """A list adds a dimension."""
    pc, shape = need("pyarrow.compute"), [len(values)]
    while not values.null_count and _is_list(values.type):
        shortest, longest = (end.as_py() or 0 for end in pc.min_max(pc.list_value_length(values)).values())
        if shortest != longest:
            raise _ragged(name)
        values, shape = pc.list_flatten(values), [*shape, longest]
    if values.null_count:
        raise Error(f"the column {name} has nulls, which no tensor holds; use format='arrow'")
    return values.to_numpy().reshape(shape)


def _to_torch(column: DeviceColumn) -> Any:
    torch = need("torch")
    try:
        shape = column._native.shape()
    except Error as error:
        raise Error(f"{error}; use format='arrow'") from None
    values = torch.from_dlpack(column._native.tensor(is_versioned=False, as_bytes=True))
    if not need("pyarrow").types.is_boolean(_leaf(column.type)):
        return values
    bits = values[:, None] >> torch.arange(8, dtype=torch.uint8, device=values.device) & 1
    return bits.flatten()[: math.prod(shape)].bool().reshape(shape)


def _shuffled(tensor: Any, order: Any) -> Any:
    """PyTorch cannot index its wider unsigned integers on a GPU."""
    torch = need("torch")
    same_size = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor.view(same_size)[order].view(tensor.dtype)


class Format:
    def __init__(self, name: object, device: Any, schema: Any) -> None:
        if name not in ("torch", "numpy", "arrow"):
            raise Error(f"format must be 'torch', 'numpy' or 'arrow', and is {name!r}")
        if device is not None and name != "torch":
            raise Error("device is for format='torch'")
        for field in schema if name != "arrow" else []:
            if not _is_numeric(field.type):
                raise Error(
                    f"the column {field.name} is {field.type}, and no tensor; choose columns, or format='arrow'"
                )
        self._name = name
        self._shapes: dict[str, tuple[int, ...]] = {}
        if name == "torch":
            torch = need("torch")
            if device is None:
                device = "cuda" if torch.cuda.is_available() else "cpu"
            try:
                # The current GPU is this thread's, and another thread loads the windows.
                self._device = torch.empty(0, device=device).device
            except (RuntimeError, TypeError, AssertionError, ImportError) as error:
                raise Error(f"device cannot be used: {error}") from error
        self.is_on_gpu = name == "torch" and self._device.type == "cuda"
        if self.is_on_gpu:
            # A window is made beside the training's own work, and does not wait for it.
            self._stream = need("torch").cuda.Stream(self._device)

    def _check_shape(self, name: str, array: Any) -> None:
        if self._shapes.setdefault(name, tuple(array.shape[1:])) != tuple(array.shape[1:]):
            raise _ragged(name)

    def device_window(self, batches: list[DeviceBatch], order: Any) -> Any:
        """The batches are joined and shuffled on the GPU."""
        torch, window = need("torch"), {}
        with torch.cuda.stream(self._stream):
            order = None if order is None else torch.from_numpy(order).to(self._device)
            for at, name in enumerate(batches[0].schema.names):
                parts = [_to_torch(batch[at]).to(self._device) for batch in batches]
                for part in parts:
                    self._check_shape(name, part)
                window[name] = torch.cat(parts) if order is None else _shuffled(torch.cat(parts), order)
        self._stream.synchronize()
        return window

    def take_over(self, window: Any) -> None:
        """Tells PyTorch that this thread's stream will use a window, whose memory must not be reused before that."""
        for tensor in window.values() if self.is_on_gpu else []:
            tensor.record_stream(need("torch").cuda.current_stream(self._device))

    def window(self, rows: Any, order: Any) -> Any:
        """Each column goes to the device in one copy."""
        if self._name == "arrow":
            return rows if order is None else rows.take(order)
        arrays = {name: _to_numpy(name, column) for name, column in zip(rows.column_names, rows.columns)}
        for name, array in arrays.items():
            self._check_shape(name, array)
        arrays = {name: array.copy() if order is None else array[order] for name, array in arrays.items()}
        if self._name == "numpy":
            return arrays
        return {name: need("torch").from_numpy(array).to(self._device) for name, array in arrays.items()}

    def batch(self, window: Any, start: int, rows: int) -> Any:
        if self._name == "arrow":
            return window.slice(start, rows)
        return {name: tensor[start : start + rows] for name, tensor in window.items()}
