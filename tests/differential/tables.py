"""Small tables with few distinct values and many nulls, so that rows meet, repeat and go unmatched."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq


class Kind(Enum):
    INTEGER = auto()
    DECIMAL = auto()
    FLOAT = auto()
    TEXT = auto()
    DATE = auto()
    TIMESTAMP = auto()
    INSTANT = auto()
    BOOLEAN = auto()


# The hours around a change to summer time in New York, a fraction of a second, and a time before 1970.
_TIMES = [datetime(2024, 3, 10) + timedelta(hours=hours) for hours in (-20, 0, 2, 6, 7, 12, 24)]
_TIMES += [datetime(2024, 3, 10, 12, 0, 0, 500), datetime(1969, 12, 31, 23, 59, 59)]
VALUES: dict[Kind, list[object]] = {
    Kind.INTEGER: [-2, 0, 1, 2, 3, 4, 7],
    Kind.DECIMAL: [Decimal(text) for text in ("-1.50", "0.00", "0.07", "1.00", "2.00", "4.15", "7654321.09")],
    # Their sums and products are exact, in any order.
    Kind.FLOAT: [-1.5, -0.0, 0.0, 0.25, 1.0, 2.0, 1024.5],
    Kind.TEXT: ["", "a", "A", "ab", "abc", "a%", "b", "é"],
    Kind.DATE: [date(1969, 12, 31), date(2024, 2, 29), date(2024, 3, 9), date(2024, 3, 10), date(2024, 3, 11)],
    Kind.TIMESTAMP: [*_TIMES],
    Kind.INSTANT: [time.replace(tzinfo=UTC) for time in _TIMES],
    Kind.BOOLEAN: [False, True],
}
COLUMNS: dict[str, tuple[Kind, pa.DataType]] = {
    "k": (Kind.INTEGER, pa.int64()),
    "Qty": (Kind.INTEGER, pa.int32()),
    "price": (Kind.DECIMAL, pa.decimal128(9, 2)),
    "f": (Kind.FLOAT, pa.float64()),
    "s": (Kind.TEXT, pa.string()),
    "d": (Kind.DATE, pa.date32()),
    "plain": (Kind.TIMESTAMP, pa.timestamp("us")),
    "zoned": (Kind.INSTANT, pa.timestamp("us", "UTC")),
    "flag": (Kind.BOOLEAN, pa.bool_()),
}
ROWS = {"a": 30, "b": 17, "c": 6}


def make(seed: int) -> dict[str, pa.Table]:
    """Each table has `COLUMNS`, and an `id` that is unique and never null."""
    random = Random(seed)
    fields = [pa.field("id", pa.int64(), nullable=False), *(pa.field(name, own) for name, (_, own) in COLUMNS.items())]
    tables = {}
    for name, rows in ROWS.items():
        columns = {own: _column(random, VALUES[kind], rows) for own, (kind, _) in COLUMNS.items()}
        tables[name] = pa.table({"id": range(rows), **columns}, pa.schema(fields))
    return tables


def _column(random: Random, values: list[object], rows: int) -> list[object]:
    nulls = random.choice([0, 0.15, 0.15, 0.4])
    picks = [random.randrange(len(values)) for _ in range(rows)]
    # Values in order give pages narrow bounds, which pruning acts on.
    if random.random() < 0.4:
        picks.sort()
    return [None if random.random() < nulls else values[pick] for pick in picks]


def write(tables: dict[str, pa.Table], root: Path) -> None:
    for name, table in tables.items():
        (root / name).mkdir()
        half = table.num_rows // 2
        for number, part in enumerate([table.slice(0, half), table.slice(half)]):
            path = root / name / f"{number}.parquet"
            pq.write_table(part, path, row_group_size=6, max_rows_per_page=2, write_page_index=True)
