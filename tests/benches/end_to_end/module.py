"""The suite for the Python module, which runs the engine in this process."""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from .data import Data
from .queries import Query
from .timing import timed

BATCH_ROWS = 1024
COLUMNS = ["l_orderkey", "l_partkey", "l_suppkey", "l_linenumber"]


def by_pyarrow(data: Data, batch_rows: int, place: Callable[[np.ndarray], Any]) -> Iterator[dict[str, Any]]:
    """The usual way: row groups in a random order, and the rows of each shuffled."""
    files = [pq.ParquetFile(path) for path in data.files("lineitem")]
    groups = [(file, group) for file in files for group in range(file.num_row_groups)]
    random.Random(0).shuffle(groups)
    for file, group in groups:
        rows = file.read_row_group(group, COLUMNS)
        order = np.random.default_rng(0).permutation(len(rows))
        arrays = {name: place(rows[name].to_numpy()[order]) for name in COLUMNS}
        for start in range(0, len(rows), batch_rows):
            yield {name: array[start : start + batch_rows] for name, array in arrays.items()}


def _epoch(batches: Iterable[dict[str, Any]]) -> tuple[float, int]:
    """Millions of rows a second, and a sum by which to compare."""
    start, rows, total = time.perf_counter(), 0, 0
    for batch in batches:
        rows, total = rows + len(batch["l_partkey"]), total + batch["l_partkey"].sum()
    # This waits for a GPU.
    total = int(total)
    return rows / (time.perf_counter() - start) / 1e6, total


def race_loaders(loader: Iterable[dict[str, Any]], peer_loader: Iterable[dict[str, Any]]) -> None:
    (ours, own_total), (peer, peer_total) = _epoch(loader), _epoch(peer_loader)
    if own_total != peer_total:
        raise AssertionError("the loaders give different rows")
    print(f"an epoch at {ours:.1f} million rows a second; peer {peer:.1f}")


def module(data: Data) -> None:
    """The import, a lookup, and an epoch of shuffled NumPy batches. The peer is a loader on pyarrow."""
    import pagescan

    code = "import time; start = time.perf_counter(); import pagescan; print(1000 * (time.perf_counter() - start))"
    imports = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
    print(f"import {statistics.median(imports):.0f} ms")
    data.load("lineitem")
    with pagescan.connect(data_dir=data.root) as db:
        db.sql("create external table lineitem stored as parquet location 'lineitem/'")
        times = [timed(lambda sql: db.sql(sql).to_arrow(), Query("point").sql(data, run))[0] for run in range(300)]
        print(f"point {statistics.median(times[100:]):.2f} ms")
        loader = pagescan.Loader(db, "lineitem/", BATCH_ROWS, columns=COLUMNS, format="numpy")
        race_loaders(loader, by_pyarrow(data, BATCH_ROWS, np.asarray))
