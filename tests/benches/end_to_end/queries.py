"""The queries. Their literals are drawn afresh for each run."""

import random
from dataclasses import dataclass

from .data import Data

SHAPES = {
    "q6": """select sum(l_extendedprice * l_discount) from {table} where l_quantity < 24
        and l_discount between 0.05 and 0.07 and l_shipdate between date '{year}-01-01' and date '{year}-12-31'""",
    "q1": """select l_returnflag, l_linestatus, count(*), sum(l_quantity), sum(l_extendedprice),
        sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
        avg(l_quantity), avg(l_extendedprice), avg(l_discount)
        from {table} where l_shipdate <= date '1998-09-{month:02}' group by 1, 2 order by 1, 2""",
    "like": "select count(*) from {table} where l_comment like '%{word}%requests%'",
    "all_columns": """select sum(l_orderkey), sum(l_partkey), sum(l_suppkey), sum(l_linenumber), sum(l_quantity),
        sum(l_extendedprice), sum(l_discount), sum(l_tax), sum(length(l_returnflag)), sum(length(l_linestatus)),
        max(l_shipdate), max(l_commitdate), max(l_receiptdate), sum(length(l_shipinstruct)),
        sum(length(l_shipmode)), sum(length(l_comment)) from {table} where l_suppkey <> {month}""",
    "export": """select * from {table}
        where l_shipdate between date '{year}-{month:02}-01' and date '{year}-{month:02}-07'""",
    "needle": "select * from {table} where l_partkey = {part}",
    "point": "select * from {table} where l_orderkey = {order}",
    "take": "select * from {table} where id in ({ids})",
    "many_groups": """select l_partkey, sum(l_quantity) as total, count(*) from {table} where l_suppkey <> {month}
        group by 1 order by total desc, l_partkey limit 10""",
}


@dataclass(frozen=True)
class Query:
    shape: str
    table: str = "lineitem"

    @property
    def name(self) -> str:
        return self.shape + self.table.partition("lineitem")[2]

    def sql(self, data: Data, run: int) -> str:
        draw = random.Random(run)
        return SHAPES[self.shape].format(
            table=self.table,
            year=draw.randint(1993, 1997),
            month=draw.randint(1, 12),
            word=draw.choice(["express", "pending", "special", "unusual"]),
            part=draw.randint(1, int(200_000 * data.scale)),
            # TPC-H uses the first 8 order keys of every 32.
            order=32 * draw.randint(1, int(180_000 * data.scale)) + draw.randrange(8),
            ids=", ".join(str(draw.randrange(data.blob_rows)) for _ in range(100)),
        )


FULL_SCANS = [Query(shape) for shape in ("q6", "q1", "like", "all_columns")]
ALL = [
    *FULL_SCANS,
    *(Query(shape) for shape in ("export", "needle", "point")),
    Query("take", "blobs"),
    *(Query(shape, "lineitem_zstd") for shape in ("q6", "like")),
    *(Query(shape, "lineitem_noindex") for shape in ("q1", "needle")),
    *(Query(shape, "lineitem_duckdb") for shape in ("q6", "all_columns")),
    Query("many_groups"),
]
