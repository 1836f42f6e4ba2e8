"""Other engines on the same files, and the comparison of answers."""

import math
from collections.abc import Callable

import duckdb
import pyarrow as pa

from .data import Data

Engine = Callable[[str], pa.Table]


def duck(data: Data, tables: set[str]) -> Engine:
    """Like pagescan, it keeps footers and no pages."""
    database = duckdb.connect(config={"enable_external_file_cache": False})
    database.execute("set parquet_metadata_cache = true")
    for table in tables:
        database.from_parquet([str(path) for path in data.files(table)]).create_view(table)
    return lambda sql: database.sql(sql).to_arrow_table()


def fusion(data: Data, tables: set[str]) -> Engine:
    from datafusion import SessionContext

    context = SessionContext()
    for table in tables:
        context.register_parquet(table, data.files(table)[0].parent)
    return lambda sql: context.sql(sql).to_arrow_table()


def check(name: str, ours: pa.Table, theirs: pa.Table) -> None:
    """Rows may come in any order. Where the peer gives a float, ours may be a decimal of six places."""
    ours, theirs = _sorted(ours), _sorted(theirs)
    if ours.shape != theirs.shape or not all(map(_agree, ours.columns, theirs.columns)):
        raise AssertionError(f"{name}: the answers differ\n{ours}\n{theirs}")


def _sorted(table: pa.Table) -> pa.Table:
    names = [str(at) for at in range(table.num_columns)]
    columns = [column.cast(pa.string()) if column.type == pa.string_view() else column for column in table.columns]
    return pa.table(columns, names).sort_by([(name, "ascending") for name in names])


def _agree(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(theirs.type):
        return bool(ours.cast(theirs.type).equals(theirs))
    pairs = zip(ours.to_pylist(), theirs.to_pylist(), strict=True)
    return all(
        left is right if None in (left, right) else math.isclose(left, right, abs_tol=1e-6) for left, right in pairs
    )
