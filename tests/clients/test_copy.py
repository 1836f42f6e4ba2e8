"""What COPY writes, as drivers ask for it and as other readers see it."""

import polars as pl
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi
from rig import serving


@pytest.fixture(scope="module")
def writer(data):
    with (
        serving(data, "--writable", "copies/") as server,
        dbapi.connect(server.url, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        yield cursor


def test_a_driver_need_not_fetch(writer, data, truth):
    writer.execute("copy (select * from 'events/' where id < ? order by id) to 'copies/one.parquet'", [5000])
    assert pq.read_table(data / "copies/one.parquet").to_pylist() == truth.slice(0, 5000).to_pylist()
    assert writer.fetchall() == [(5000,)]
    assert pq.read_metadata(data / "copies/one.parquet").row_group(0).column(0).has_column_index


def test_an_update_gives_the_count(writer):
    writer.adbc_statement.set_sql_query("copy 'events/part-0.parquet' to 'copies/whole/'")
    assert writer.adbc_statement.execute_update() == 20_000


def test_others_read_the_partitions(writer, data, truth):
    writer.execute(
        "copy (select id, kind || ' é/=' as kind, day from 'events/') to 'copies/by' partitioned by (kind, day)"
    )
    expected = [
        {"id": row["id"], "kind": row["kind"] and row["kind"] + " é/=", "day": row["day"]}
        for row in truth.select(["id", "kind", "day"]).to_pylist()
    ]
    assert pl.read_parquet(data / "copies/by").sort("id").to_dicts() == expected
    by_arrow = pq.read_table(data / "copies/by", partitioning=ds.partitioning(flavor="hive")).sort_by("id")
    assert by_arrow.to_pylist() == [row | {"day": str(row["day"])} for row in expected]
