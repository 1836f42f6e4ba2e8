"""Lookups where they are hardest to keep quick: on a busy server, and among very many files."""

import multiprocessing
import shutil
import statistics
import time
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from . import peers, server
from .data import Data
from .queries import Query
from .timing import timed

SCANNING_CLIENTS = 20
LOOKUPS = 40
FILES = 100_000
FILE_ROWS = 10


def _spread(times: list[float]) -> str:
    ninth = statistics.quantiles(times, n=10)[-1]
    return f"median {statistics.median(times):.1f} ms, nine in ten within {ninth:.1f}, slowest {max(times):.1f}"


def _scan_until(url: str, sql: str, stop: Event, started: "Synchronized[int]") -> None:
    client = server.Server(url, 0)
    while not stop.is_set():
        with started.get_lock():
            started.value += 1
        for _ in client.stream(sql):
            if stop.is_set():
                return


def crowded(data: Data) -> None:
    """A lookup alone, and beside 20 clients that scan."""
    data.load("lineitem")
    lookup, peer = Query("point"), peers.duck(data, {"lineitem"})
    expected = [peer(lookup.sql(data, run)) for run in range(LOOKUPS)]
    processes = multiprocessing.get_context("spawn")
    with server.started(data, {"lineitem"}) as ours:

        def look_up(run: int) -> float:
            time.sleep(0.05)
            milliseconds, answer = timed(ours, lookup.sql(data, run))
            peers.check(lookup.name, answer, expected[run])
            return milliseconds

        alone = [look_up(run % LOOKUPS) for run in range(2 * LOOKUPS)][LOOKUPS:]
        print(f"alone: {_spread(alone)}")
        for shape in ("q1", "all_columns", "many_groups", "export"):
            stop, started = processes.Event(), processes.Value("i", 0)
            arguments = (ours.url, Query(shape).sql(data, 0), stop, started)
            clients = [processes.Process(target=_scan_until, args=arguments) for _ in range(SCANNING_CLIENTS)]
            for client in clients:
                client.start()
            try:
                while started.value < 2 * SCANNING_CLIENTS and all(client.is_alive() for client in clients):
                    time.sleep(0.1)
                beside = [look_up(run) for run in range(LOOKUPS)]
            finally:
                stop.set()
                for client in clients:
                    client.join()
            if any(client.exitcode for client in clients):
                raise RuntimeError(f"a client's {shape} failed")
            ratio = statistics.median(beside) / statistics.median(alone)
            print(f"beside {shape}: {_spread(beside)}. {ratio:.1f} times the median alone")


def _write_file(folder: Path, number: int) -> None:
    ids = range(number * FILE_ROWS, (number + 1) * FILE_ROWS)
    path = folder / f"{number // 1000:03}" / f"{number:06}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": ids, "twice": [2 * each for each in ids]}), path)


def files(data: Data) -> None:
    """A lookup among 100,000 local files, and the first one after a file is added."""
    folder, unfinished = data.root / "many_files", data.root / ".many_files"
    if not folder.exists():
        for number in range(FILES):
            _write_file(unfinished, number)
        unfinished.rename(folder)
    added = folder / f"{FILES // 1000:03}"
    shutil.rmtree(added, ignore_errors=True)
    with server.started(data, set()) as ours:

        def look_up(wanted: int) -> float:
            milliseconds, answer = timed(ours, f"select twice from 'many_files/' where id = {wanted}")
            if answer["twice"].to_pylist() != [2 * wanted]:
                raise RuntimeError(f"the lookup of {wanted} gave {answer}")
            return milliseconds

        print(f"the first, which reads every footer: {look_up(0):.0f} ms")
        print(f"then: {_spread([look_up(run * 7919 % (FILES * FILE_ROWS)) for run in range(LOOKUPS)])}")
        after = []
        for number in range(FILES, FILES + 5):
            _write_file(folder, number)
            time.sleep(0.05)
            after.append(look_up(number * FILE_ROWS))
        print(f"the first after a file is added: median {statistics.median(after):.0f} ms")
    shutil.rmtree(added)
