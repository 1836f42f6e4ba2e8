"""Tables that deltalake and pyiceberg write, compared with the rows that went into them."""

import datetime
import decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.types import LongType
from rig import START, serving

PAIR = pa.struct([("a", pa.int64()), ("b", pa.string())])
FLAT = ["id", "small", "key", "name", "score", "price", "day", "at", "utc", "flag"]


def rows(start, stop):
    ids = range(start, stop)
    times = [START + datetime.timedelta(hours=i, microseconds=999) for i in ids]
    pairs = [None if i % 5 == 0 else {"a": i, "b": str(i)} for i in ids]
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "small": pa.array([None if i % 7 == 0 else -i for i in ids], pa.int32()),
            "key": pa.array([["a b", "x/y=%2F", "é", None][i % 4] for i in ids]),
            "name": pa.array([f"{i:04}" + "long " * 20 for i in ids]),
            "score": pa.array([i / 8 for i in ids]),
            "price": pa.array([decimal.Decimal(10**17 + i) / 100 for i in ids], pa.decimal128(20, 2)),
            "day": pa.array([time.date() for time in times]),
            "at": pa.array(times, pa.timestamp("us")),
            "utc": pa.array(times, pa.timestamp("us", "UTC")),
            "flag": pa.array([i % 2 == 0 for i in ids]),
            "pair": pa.array(pairs, PAIR),
            "pairs": pa.array([[pair] for pair in pairs], pa.list_(PAIR)),
            "by_name": pa.array([[("k", pair)] for pair in pairs], pa.map_(pa.string(), PAIR)),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lakes")


@pytest.fixture(scope="module")
def catalog(folder):
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("ice")
    return catalog


@pytest.fixture(scope="module")
def select(folder):
    with serving(folder, "--workers", "2") as server, dbapi.connect(server.url, autocommit=True) as connection:

        def select(source, *values):
            with connection.cursor() as cursor:
                cursor.execute(f"select * from {source} order by id", values or None)
                return cursor.fetch_arrow_table().to_pylist()

        yield select


def check(select, source, expected):
    """Its rows, and a lookup of each end of each column, which a wrong bound in the log would lose."""
    assert select(source) == expected.to_pylist()
    for name in set(FLAT) & set(expected.column_names):
        assert select(f'{source} where "{name}" is null') == expected.filter(expected[name].is_null()).to_pylist()
        for end in pc.min_max(expected[name]).values():
            matching = expected.filter(pc.field(name) == end).to_pylist()
            assert select(f'{source} where "{name}" = ?', end.as_py()) == matching


@pytest.mark.parametrize("partitions", [[], ["key", "day"], ["utc", "flag", "small"]])
def test_delta(folder, select, partitions):
    name = "_".join(["delta", *partitions])
    for start in (0, 20):
        write_deltalake(folder / name, rows(start, start + 20), mode="append", partition_by=partitions or None)
    check(select, f"'{name}/'", rows(0, 40))
    table = DeltaTable(folder / name)
    table.delete("id < 10")
    table.create_checkpoint()
    write_deltalake(table, rows(40, 50), mode="append")
    assert select(f"'{name}/' version as of 1") == rows(0, 40).to_pylist()
    for version in range(3):
        (folder / name / f"_delta_log/{version:020}.json").unlink()
    check(select, f"'{name}/'", rows(10, 50))
    with pytest.raises(dbapi.Error, match="cleaned up"):
        select(f"'{name}/' version as of 1")


def test_delta_gains_a_column_and_is_compacted(folder, select):
    write_deltalake(folder / "grown", rows(0, 2).select(["id"]))
    write_deltalake(folder / "grown", rows(2, 3).select(["id", "small"]), mode="append", schema_mode="merge")
    expected = [{"id": 0, "small": None}, {"id": 1, "small": None}, {"id": 2, "small": -2}]
    assert select("'grown/'") == expected
    DeltaTable(folder / "grown").optimize.compact()
    assert select("'grown/'") == expected


def test_iceberg_changes_its_partitions(catalog, select):
    table = catalog.create_table("ice.parts", rows(0, 1).schema)
    assert select("'ice/parts/'") == []
    table.append(rows(0, 10))
    first = table.current_snapshot().snapshot_id
    table.update_spec().add_identity("key").add_field("utc", DayTransform()).commit()
    table.append(rows(10, 30))
    table.update_spec().remove_field("key").add_field("id", BucketTransform(2)).add_identity("price").commit()
    table.append(rows(30, 40))
    table.delete("id < 5")
    check(select, "'ice/parts/'", rows(5, 40))
    assert select(f"'ice/parts/' version as of {first}") == rows(0, 10).to_pylist()


def test_iceberg_changes_its_columns(catalog, select):
    before = rows(1, 2).select(["id", "small", "key", "pair", "pairs", "by_name"])
    table = catalog.create_table("ice.columns", before.schema)
    table.append(before)
    table.update_schema().update_column("small", LongType()).delete_column("key").commit()
    table.update_schema().add_column("key", LongType()).commit()
    for path in [("pair",), ("pairs", "element"), ("by_name", "value")]:
        table.update_schema().rename_column((*path, "a"), "c").commit()
        table.update_schema().add_column((*path, "a"), LongType()).commit()
    pair = {"c": 1, "b": "1", "a": None}
    after = {"id": 1, "small": -1, "pair": pair, "pairs": [pair], "by_name": [("k", pair)], "key": None}
    assert select("'ice/columns/' where small = -1 and pair.c = 1 and key is null") == [after]
    assert select(f"'ice/columns/' version as of {table.current_snapshot().snapshot_id}") == before.to_pylist()


def test_iceberg_takes_in_files_without_ids(folder, catalog, select):
    table = catalog.create_table("ice.adopted", rows(0, 1).schema)
    pq.write_table(rows(0, 10), path := folder / "ice/adopted/plain.parquet")
    table.add_files([f"file://{path}"])
    table.update_schema().rename_column("name", "title").commit()
    check(select, "'ice/adopted/'", rows(0, 10).rename_columns({"name": "title"}))
