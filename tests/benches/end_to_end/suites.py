"""What is measured. Each suite prints its figures, and fails on a wrong answer."""

import json
import mmap
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import peers, queries, server, templates
from .data import TPCH, Data
from .queries import Query
from .timing import Timing, race, summarize, timed

CLIENTS = 16
DISK_THREADS = 32


def hot(data: Data) -> list[Timing]:
    """Every query from the page cache, beside DuckDB."""
    return _every_query(data, cached=False)


def cached(data: Data) -> None:
    """Every query from the GPU cache, beside DuckDB."""
    _every_query(data, cached=True)


def _every_query(data: Data, cached: bool) -> list[Timing]:
    tables = {query.table for query in queries.ALL}
    for table in tables:
        data.load(table)
    with server.started(data, tables, cached=cached) as ours:
        peer = peers.duck(data, tables)
        return [race(data, query, ours, peer, 5, lambda: None) for query in queries.ALL]


def tpch(data: Data) -> None:
    """TPC-H's 22 queries, beside DuckDB."""
    _cache_off_and_on(data, TPCH, "tpch.sql")


def analyst(data: Data) -> None:
    """Top rows, large groups, distinct counts and functions on one table, beside DuckDB."""
    _cache_off_and_on(data, {"lineitem"}, "analyst.sql")


def _cache_off_and_on(data: Data, tables: set[str], file: str) -> None:
    for table in tables:
        data.load(table)
    peer = peers.duck(data, tables)
    for cached in (False, True):
        print("## From the GPU cache" if cached else "## From the page cache")
        with server.started(data, tables, cached=cached) as ours:
            summarize([race(data, query, ours, peer, 3, lambda: None) for query in templates.read(file)])


def index(data: Data) -> None:
    """Sidecars for the table without a page index, and a lookup through them."""
    query, program = Query("needle", "lineitem_noindex"), os.environ["PAGESCAN"]
    data.load(query.table)
    with tempfile.TemporaryDirectory(prefix=".indexes", dir=data.root) as scratch:
        sidecars, stats = Path(scratch, "sidecars"), Path(scratch, "stats.json")
        flags = ["--index-dir", str(sidecars)]
        for case in ("new", "current"):
            start = time.perf_counter()
            command = [program, "index", str(data.root / query.table), "--lookup", "l_partkey", *flags]
            subprocess.run(command, check=True, capture_output=True)
            print(f"pagescan index, {case}: {time.perf_counter() - start:.2f} s")
        added = sum(path.stat().st_size for path in sidecars.rglob("*.index"))
        print(f"{added / 1e6:.0f} MB, {added / sum(path.stat().st_size for path in data.files(query.table)):.1%} more")
        with server.started(data, {query.table}, *flags) as ours:
            race(data, query, ours, peers.duck(data, {query.table}), 19, lambda: None)
            megabytes = []
            for run in range(10):
                command = [program, "query", "--connect", ours.url, "--stats", str(stats), query.sql(data, run)]
                subprocess.run(command, check=True, capture_output=True)
                megabytes.append(json.loads(stats.read_text())["bytes_read"] / 1e6)
            print(f"{query.name} reads {statistics.median(megabytes):.0f} MB, at most {max(megabytes):.0f}")


def cpu(data: Data) -> None:
    """Full scans without a GPU, beside DataFusion's own Parquet scan."""
    data.load("lineitem")
    with server.started(data, {"lineitem"}, "--device", "cpu") as ours:
        for query in queries.FULL_SCANS:
            race(data, query, ours, peers.fusion(data, {"lineitem"}), 5, lambda: None)


def clients(data: Data) -> None:
    """Many clients at once, and lookups beside full scans."""
    data.load("lineitem")
    with server.started(data, {"lineitem"}) as ours, ThreadPoolExecutor(CLIENTS) as threads:

        def repeat(shape: str, runs: int) -> list[float]:
            client = ours.another_client()
            return [timed(client, Query(shape).sql(data, run))[0] for run in range(runs)]

        for shape in ("q6", "point", "all_columns"):
            repeat(shape, 1)
        for count in (1, CLIENTS):
            start = time.perf_counter()
            list(threads.map(partial(repeat, "q6"), [2 * CLIENTS // count] * count))
            print(f"q6 from {count} at once: {2 * CLIENTS / (time.perf_counter() - start):.1f} queries a second")
        print(f"point alone: median {statistics.median(repeat('point', 20)):.1f} ms")
        scans, lookups = threads.submit(repeat, "all_columns", 5), []
        while not scans.done():
            lookups += repeat("point", 5)
        beside = f"beside scans of {statistics.median(scans.result()):.0f} ms"
        print(f"point {beside}: median {statistics.median(lookups):.1f} ms, slowest {max(lookups):.1f}")


def memory(data: Data) -> None:
    """The server's peak resident memory, from a fresh start each time."""
    data.load("lineitem")
    for table in ("lineitem", "lineitem_x10"):
        with server.started(data, {table}, "--gpu-memory", "2GiB") as ours:
            sql, at_start = Query("all_columns", table).sql(data, 0), ours.peak_megabytes()
            milliseconds = min(timed(ours, sql)[0] for _ in range(2))
            print(f"{table}, 2 GiB pool: {milliseconds:.0f} ms, {at_start:.0f} MB to {ours.peak_megabytes():.0f} MB")
    with server.started(data, {"lineitem_x10"}) as ours:
        stalled = ours.stream("select * from lineitem_x10")
        stalled.read_chunk()
        for seconds in (2, 4):
            time.sleep(2)
            print(f"a client that has not read for {seconds} s: {ours.peak_megabytes():.0f} MB")


def cold(data: Data) -> None:
    """From the disk with `--io direct`, beside the disk's own rate and DuckDB."""
    tables = {"lineitem", "blobs"}
    files = data.files("lineitem")
    data.evict("lineitem")
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    print(f"the disk: {megabytes / _seconds_to_read(files):.0f} MB/s")
    with server.started(data, tables, "--io", "direct") as ours:
        milliseconds = [timed(ours, Query("all_columns").sql(data, run))[0] for run in range(2)][-1]
        print(f"all_columns: {1000 * megabytes / milliseconds:.0f} MB/s")
        for query in (Query("needle"), Query("take", "blobs")):
            race(data, query, ours, peers.duck(data, tables), 3, partial(data.evict, query.table))


def _seconds_to_read(files: list[Path]) -> float:
    size = 1 << 20

    def read_share(thread: int) -> None:
        aligned = mmap.mmap(-1, size)
        for path in files:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
            for offset in range(thread * size, path.stat().st_size, DISK_THREADS * size):
                os.preadv(descriptor, [aligned], offset)
            os.close(descriptor)

    start = time.perf_counter()
    with ThreadPoolExecutor(DISK_THREADS) as threads:
        list(threads.map(read_share, range(DISK_THREADS)))
    return time.perf_counter() - start
