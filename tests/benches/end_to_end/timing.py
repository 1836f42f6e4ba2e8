"""Times queries beside a peer, which also checks the answers."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from .data import Data
from .peers import Engine, check
from .queries import Query
from .templates import Template


@dataclass(frozen=True)
class Timing:
    """In milliseconds."""

    name: str
    first: float
    median: float
    peer: float


def timed(engine: Engine, sql: str) -> tuple[float, pa.Table]:
    start = time.perf_counter()
    answer = engine(sql)
    return 1000 * (time.perf_counter() - start), answer


def race(
    data: Data, query: Query | Template, ours: Engine, peer: Engine, runs: int, before: Callable[[], None]
) -> Timing:
    def series(engine: Engine) -> tuple[list[float], pa.Table]:
        times = []
        for run in range(1 + runs):
            before()
            milliseconds, answer = timed(engine, query.sql(data, run))
            times.append(milliseconds)
        return times, answer

    (own_times, own_answer), (peer_times, peer_answer) = series(ours), series(peer)
    check(query.name, own_answer, peer_answer)
    timing = Timing(query.name, own_times[0], statistics.median(own_times[1:]), statistics.median(peer_times[1:]))
    print(f"{timing.name:<16} first {timing.first:8.1f} ms, then {timing.median:8.1f}; peer {timing.peer:8.1f}")
    return timing


def summarize(timings: list[Timing]) -> None:
    own, peer = sum(timing.median for timing in timings), sum(timing.peer for timing in timings)
    worst = min(timings, key=lambda timing: timing.peer / timing.median)
    print(f"in all {own:.0f} ms; peer {peer:.0f}: {peer / own:.2f} times its speed", end=", ")
    print(f"and {worst.peer / worst.median:.2f} on the worst query, {worst.name}")
