"""Large results from a cluster whose nodes all run on this machine, over the same files."""

import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow.compute as pc
from pyarrow import flight

from . import peers, server
from .data import Data

RUNS = 3
JOIN = "select * from 'lineitem/' join 'orders/' on l_orderkey = o_orderkey"
EXPORT = "select * from 'lineitem/'"
# For each unit of scale. With the first the join's table fits on three workers, and with the second it does not.
MEGABYTES = (341, 85)


def _free_url() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def _started(data: Data, workers: int, *flags: str, cores_each: int = 0) -> Iterator[server.Server]:
    """With `cores_each`, every node is kept to so many cores, its own as far as the machine has them."""
    cores, etcd, peer = sorted(os.sched_getaffinity(0)), _free_url(), _free_url()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:

        def spawn(name: str, *command: str | Path) -> subprocess.Popen[bytes]:
            with Path(folder, name).open("w") as log:
                process = running.enter_context(subprocess.Popen(command, stderr=log))
            running.callback(process.kill)
            return process

        def node(number: int, *arguments: str | Path) -> server.Server:
            own = [cores[(number * cores_each + at) % len(cores)] for at in range(cores_each)] or cores
            program = ("taskset", "--cpu-list", ",".join(map(str, own)), os.environ["PAGESCAN"])
            process = spawn(str(number), *program, *arguments, "--listen", "127.0.0.1:0", "--etcd", etcd, *flags)
            while not (banner := re.search(r"serving .* on (\S+)\n", log := Path(folder, str(number)).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"a node did not start: {log}")
                time.sleep(0.05)
            return server.Server(banner[1], process.pid)

        urls = f"--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}"
        spawn("etcd.log", "etcd", "--data-dir", f"{folder}/etcd", *urls.split())
        while subprocess.run([os.environ["PAGESCAN"], "nodes", "--etcd", etcd], capture_output=True).returncode:
            time.sleep(0.2)
        for at in range(workers):
            node(1 + at, "worker", "--data-dir", data.root, "--node-id", f"node{at}", "--device", "cpu")
        yield node(0, "coordinator")


def _tally(reader: flight.FlightStreamReader) -> tuple[int, int]:
    sums = [(chunk.data.num_rows, pc.sum(chunk.data["l_orderkey"]).as_py()) for chunk in reader]
    return sum(rows for rows, _ in sums), sum(keys for _, keys in sums)


def _fetch(ours: server.Server, sql: str, endpoints: str) -> tuple[int, int]:
    """The rows and the sum of their keys, from all endpoints at once."""
    options = flight.FlightCallOptions(headers=[(b"pagescan-endpoints", endpoints.encode())])
    planned = ours.client.get_flight_info(server.statement(sql), options)

    def read(endpoint: flight.FlightEndpoint) -> tuple[int, int]:
        client = flight.connect(endpoint.locations[0]) if endpoint.locations else ours.client
        return _tally(client.do_get(endpoint.ticket))

    with ThreadPoolExecutor(len(planned.endpoints)) as threads:
        parts = list(threads.map(read, planned.endpoints))
    return sum(rows for rows, _ in parts), sum(keys for _, keys in parts)


def _expected(data: Data) -> tuple[int, ...]:
    """Every line has its order, so the join has the same."""
    totals = peers.duck(data, {"lineitem"})("select count(*), sum(l_orderkey)::bigint from lineitem")
    return tuple(column[0].as_py() for column in totals.columns)


def _seconds(ours: server.Server, sql: str, expected: tuple[int, ...], endpoints: str = "one") -> float:
    ours(f"explain {sql}")
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        if (found := _fetch(ours, sql, endpoints)) != expected:
            raise AssertionError(f"{sql}: {found} in place of {expected}")
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _processor_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def shuffle(data: Data) -> None:
    """All columns of lineitem joined to orders, from `serve` and from three workers on the same cores."""
    data.load("lineitem")
    data.load("orders")
    expected = _expected(data)
    for megabytes in (None, *MEGABYTES):
        flags = ("--engine-memory", f"{round(megabytes * data.scale)}MiB") if megabytes else ()
        with server.started(data, set(), "--device", "cpu", *flags) as ours:
            alone = _seconds(ours, JOIN, expected)
        with _started(data, 3, *flags) as ours:
            shuffled = _seconds(ours, JOIN, expected)
        memory = f"{flags[1]} a node" if flags else "default memory"
        print(f"{memory}: serve {alone:.1f} s, cluster {shuffled:.1f} s, {shuffled / alone:.2f} times as long")


def export(data: Data) -> None:
    """All of lineitem through the coordinator and straight from the workers. Each node has an eighth of the cores."""
    data.load("lineitem")
    expected = _expected(data)
    for workers in (1, 2, 4):
        with _started(data, workers, cores_each=max(1, len(os.sched_getaffinity(0)) // 8)) as ours:
            for endpoints in ("one", "workers"):
                ours(f"explain {EXPORT}")
                before = _processor_seconds(ours.pid)
                seconds = _seconds(ours, EXPORT, expected, endpoints)
                busy = (_processor_seconds(ours.pid) - before) / RUNS
                print(f"{workers} workers, endpoints {endpoints:<7} {seconds:5.2f} s, coordinator busy {busy:.2f} s")
