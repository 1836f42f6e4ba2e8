"""Checks of what users pass. Each error names the argument."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

from . import _native
from ._libraries import need
from ._native import Error


def _wrong(name: str, wanted: str, value: object) -> Error:
    return Error(f"{name} must be {wanted}, and not {type(value).__name__}")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(name, "a str", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise Error(f"{name} is not valid Unicode") from None
    return value


def path(name: str, value: object) -> str:
    return text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def whole(name: str, value: Any, least: int = 0, below: int = 1 << 63) -> int:
    # A mask of booleans would otherwise pass for the positions 0 and 1.
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise _wrong(name, "a whole number", value)
    try:
        number = operator.index(value)
    except TypeError:
        raise _wrong(name, "a whole number", value) from None
    if not least <= number < below:
        raise Error(f"{name} must be from {least} to {below - 1}, and is {number}")
    return number


def listed(name: str, values: Any) -> list[Any]:
    """From a list, or an array of NumPy, PyTorch, Arrow, pandas or Polars."""
    convert = next((getattr(values, way) for way in ("to_pylist", "tolist", "to_list") if hasattr(values, way)), None)
    values = convert() if convert else values
    if isinstance(values, (str, bytes, Mapping, Set)) or not isinstance(values, Iterable):
        raise _wrong(name, "a list", values)
    return list(values)


def wholes(name: str, values: object, below: int = 1 << 63) -> list[int]:
    each = f"each of {name}"
    return [whole(each, value, below=below) for value in listed(name, values)]


def texts(name: str, values: object) -> list[str]:
    return [text(f"each of {name}", value) for value in listed(name, values)]


def parameters(values: object) -> _native.Rows | None:
    pa, columns = need("pyarrow"), {}
    for at, value in enumerate(listed("parameters", values)):
        try:
            is_unsigned = isinstance(value, int) and value >= 1 << 63
            columns[str(at)] = pa.array([value], pa.uint64() if is_unsigned else None)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise Error(f"parameters[{at}] has no type in SQL: {error}") from error
    return _native.Rows(pa.table(columns).__arrow_c_stream__()) if columns else None


def frame(value: Any) -> _native.Rows:
    pa = need("pyarrow")
    try:
        table = pa.table(value)
    except (pa.ArrowException, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise Error(f"frame must be an Arrow stream, a data frame or a dict of columns: {error}") from error
    return _native.Rows(table.__arrow_c_stream__())
