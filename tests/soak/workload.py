"""The tables, the queries, and DuckDB's answers to them."""

import random
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from .cluster import COUNTS

ORDERS, CUSTOMERS, FILES = 120_000, 12_000, 6
TABLES = {
    "orders": f"""select range id, (hash(range) % {CUSTOMERS})::bigint customer, range * 7919 % 1000 amount,
        'note ' || range * 31 % 100003 note from range({ORDERS})""",
    "customers": f"select range id, range * 13 % 25 region from range({CUSTOMERS})",
}
VIEW = "create view spending as select customer, sum(amount) total from orders group by customer"
JOINED = "orders o join customers c on o.customer = c.id"
# `?` is bound, and `{}` is written out.
SHAPES = {
    "lookup": "select * from orders where id = ?",
    "scan": "select * from orders where amount >= {} % 700",
    "totals": "select amount % 7 k, count(*) n, sum(id) s from orders where customer <> ? group by 1",
    "top": "select id, note from orders where id <> {} order by amount desc, id limit 20",
    "path": "select count(*) n, sum(amount) s from 'orders/*.parquet' where id > {}",
    "view": "select * from spending where customer < ? % 500",
    "join": f"select region, count(*) n, sum(amount) s from {JOINED} where o.id > ? group by region",
    "join's rows": f"select o.id, note, region from {JOINED} where amount >= {{}} % 700",
    "groups": "select count(*) n, sum(s) s from (select note, max(id) s from orders where id > {} group by note)",
}
IN_STAGES = ["join", "join's rows", "groups"]
VALUES_PER_SHAPE = 6


def _in_order(rows: pa.Table) -> pa.Table:
    return rows.sort_by([(name, "ascending") for name in rows.column_names])


@dataclass(frozen=True)
class Query:
    shape: str
    sql: str
    parameters: tuple[int, ...]
    answer: pa.Table

    def is_answered_by(self, rows: pa.Table) -> bool:
        """The engines give sums different types."""
        same_columns = rows.column_names == self.answer.column_names
        return same_columns and bool(_in_order(rows.cast(self.answer.schema)).equals(self.answer))


def prepare(folder: Path, rng: random.Random) -> list[Query]:
    """Writes each file to two of the workers' disks."""
    reference = duckdb.connect()
    for name, sql in TABLES.items():
        reference.execute(f"create table {name} as {sql}")
        rows = pa.table(reference.table(name))
        size = rows.num_rows // FILES
        for file in range(FILES):
            for disk in (file, file + 1):
                path = folder / f"disk{disk % COUNTS['worker']}/{name}/{file}.parquet"
                path.parent.mkdir(parents=True, exist_ok=True)
                pq.write_table(rows.slice(file * size, size), path, row_group_size=5000, write_page_index=True)
    reference.execute(VIEW)

    def query(shape: str, value: int) -> Query:
        sql, parameters = SHAPES[shape].format(value), (value,) * SHAPES[shape].count("?")
        answer = pa.table(reference.sql(sql.replace("'orders/*.parquet'", "orders"), params=parameters or None))
        fields = [
            (field.name, pa.int64() if pa.types.is_decimal(field.type) else field.type) for field in answer.schema
        ]
        return Query(shape, sql, parameters, _in_order(answer.cast(pa.schema(fields))))

    return [query(shape, rng.randrange(ORDERS // 2)) for shape in SHAPES for _ in range(VALUES_PER_SHAPE)]
