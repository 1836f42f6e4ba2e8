"""The suites for object stores, tables with a log, and COPY."""

import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from .data import Data
from .peers import Engine, check, duck
from .queries import Query
from .server import started
from .store import distant
from .timing import race, timed

URL = "s3://lake/lineitem/"
COMMITS, COMMIT_FILES, FILE_ROWS = 100, 1000, 10


def _polars(variables: dict[str, str], sql: str) -> pa.Table:
    import polars as pl

    table = pl.scan_parquet(URL, storage_options={name.lower(): value for name, value in variables.items()})
    return pl.SQLContext(lineitem=table).execute(sql).collect(engine="streaming").to_arrow()


def _at_url(server: Engine, sql: str) -> pa.Table:
    return server(sql.replace("from lineitem", f"from '{URL}'"))


def store(data: Data) -> None:
    """SeaweedFS, 30 ms away. The peer is Polars, and then for the disk cache pagescan on local files."""
    queries = [Query(shape) for shape in ("q6", "like", "export", "point")]
    data.load("lineitem")
    with distant(data.root / "lineitem") as variables, tempfile.TemporaryDirectory(dir=data.root) as cache:
        for flags in ([], ["--disk-cache", cache, "--disk-cache-size", "1TB"]):
            with started(data, {"lineitem"}, "--store", URL, *flags, variables=variables) as server:
                peer: Engine = server if flags else partial(_polars, variables)
                if flags:
                    _at_url(server, Query("all_columns").sql(data, 0))
                for query in queries:
                    race(data, query, partial(_at_url, server), peer, 5, lambda: None)


def _commit(folder: Path, version: int, files: range) -> None:
    fields: list[object] = [
        {"name": name, "type": "long", "nullable": True, "metadata": {}} for name in ("id", "twice")
    ]
    schema = json.dumps({"type": "struct", "fields": fields})
    actions: list[object] = [
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        {"metaData": {"id": "many", "schemaString": schema, "partitionColumns": []}},
    ]
    for file in files:
        ids = range(file * FILE_ROWS, (file + 1) * FILE_ROWS)
        if not (path := folder / f"{file}.parquet").exists():
            pq.write_table(pa.table({"id": list(ids), "twice": [2 * id for id in ids]}), path)
        ends = {key: {"id": id, "twice": 2 * id} for key, id in (("minValues", ids[0]), ("maxValues", ids[-1]))}
        actions.append({"add": {"path": path.name, "stats": json.dumps({"numRecords": FILE_ROWS} | ends)}})
    (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def log(data: Data) -> None:
    """Lookups in a Delta table of 100,000 files, from the client's call to its answer."""
    folder, files = data.root / "many_files", COMMITS * COMMIT_FILES
    (folder / "_delta_log").mkdir(parents=True, exist_ok=True)
    (folder / f"_delta_log/{COMMITS:020}.json").unlink(missing_ok=True)
    for version in range(COMMITS):
        _commit(folder, version, range(version * COMMIT_FILES, (version + 1) * COMMIT_FILES))
    with started(data, set()) as server:

        def look_up(*ids: int) -> float:
            time, answer = timed(server, f"select twice from 'many_files/' where id in ({', '.join(map(str, ids))})")
            check("lookup", answer, pa.table({"twice": [2 * id for id in ids]}))
            return time

        print(f"first {look_up(5):.0f} ms")
        for count in (1, 100):
            times = [look_up(*range(run, files * FILE_ROWS, files * FILE_ROWS // count)) for run in range(10, 31)]
            print(f"{count} ids: median {statistics.median(times):.1f} ms, at worst {max(times):.1f}")
        _commit(folder, COMMITS, range(files, files + 1))
        print(f"after a commit {look_up(files * FILE_ROWS):.0f} ms")


def copy(data: Data) -> None:
    """Writes lineitem anew. The peer is DuckDB."""
    data.load("lineitem")
    peer, source = duck(data, {"lineitem"}), data.root / "lineitem/**/*.parquet"
    for name, own_clause, peer_option in (
        ("whole", "", "per_thread_output"),
        ("partitioned", "partitioned by (l_shipmode)", "partition_by (l_shipmode)"),
    ):
        with tempfile.TemporaryDirectory(dir=data.root) as out, started(data, {"lineitem"}, "--writable", ".") as ours:
            own_time, _ = timed(ours, f"copy lineitem to '{Path(out).name}/own/' {own_clause}")
            peer_time, _ = timed(duckdb.sql, f"copy (from '{source}') to '{out}/peer' (format parquet, {peer_option})")
            sums = "select l_shipmode, sum(l_quantity), sum(length(l_comment)), count(*) from {} group by 1"
            check(name, peer(sums.format(f"'{out}/own/**/*.parquet'")), peer(sums.format("lineitem")))
            print(f"{name:<16} {own_time:8.0f} ms, at a peak of {ours.peak_megabytes():.0f} MB; peer {peer_time:8.0f}")
