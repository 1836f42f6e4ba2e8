"""The suite for results that stay on the GPU. It needs PyTorch, and times pylibcudf too if that is installed."""

import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from .data import Data
from .module import COLUMNS, by_pyarrow, race_loaders

RUNS = 5
BATCH_ROWS = 16_384


def _report(name: str, read: Callable[[], list[Any]], rows: Callable[[Any], int], expected: int) -> None:
    """Each run's result is held until it is whole, and dropped before the next."""
    times = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        parts = read()
        times.append(1000 * (time.perf_counter() - start))
        if sum(map(rows, parts)) != expected:
            raise AssertionError(f"{name} gives other rows")
        del parts
        time.sleep(0.3)
    print(f"{name:<28} first {times[0]:8.1f} ms, then {statistics.median(times[1:]):8.1f}")


def _by_pylibcudf(files: list[Path], rows: int) -> None:
    """With a pool that has its memory already, and a stream for each thread."""
    plc, rmm = importlib.import_module("pylibcudf"), importlib.import_module("rmm")
    streams = importlib.import_module("rmm.pylibrmm.stream")
    rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())

    def read(paths: list[Path], stream: Any) -> list[Any]:
        sources = [plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([path])).build() for path in paths]
        tables = [plc.io.parquet.read_parquet(source, stream=stream).tbl for source in sources]
        stream.synchronize()
        return tables

    def read_all(threads: ThreadPoolExecutor, own: list[Any]) -> list[Any]:
        shares = [files[at :: len(own)] for at in range(len(own))]
        return [table for tables in threads.map(read, shares, own) for table in tables]

    for count in (1, 4, 8):
        with ThreadPoolExecutor(count) as threads:
            work = partial(read_all, threads, [streams.Stream() for _ in range(count)])
            _report(f"pylibcudf, {count} streams", work, lambda table: table.num_rows(), rows)


def device(data: Data) -> None:
    """All of lineitem into GPU memory with the cache off, and an epoch of tensors beside a loader on pyarrow."""
    import pagescan

    if not importlib.util.find_spec("torch"):
        return print("left out, since PyTorch is not installed")
    torch = importlib.import_module("torch")
    data.load("lineitem")
    with pagescan.connect(data_dir=data.root, gpu_cache=0) as db:
        rows = db.sql("select count(*) from 'lineitem/'").to_arrow()[0][0].as_py()
        _report("pagescan", lambda: list(db.sql("select * from 'lineitem/'").device_batches()), len, rows)
        loader = pagescan.Loader(db, "lineitem/", BATCH_ROWS, columns=COLUMNS)
        race_loaders(loader, by_pyarrow(data, BATCH_ROWS, lambda array: torch.from_numpy(array).cuda()))
    if importlib.util.find_spec("pylibcudf"):
        _by_pylibcudf(data.files("lineitem"), rows)
