"""Restarts every node in turn, which may fail no query. Then strikes the cluster with faults."""

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pyarrow import flight

from . import faults, workload
from .balancer import Balancer
from .clients import Clients, Session, attempt
from .cluster import DRAIN_TIMEOUT, FLIGHT_PORT, Broken, Cluster, Node
from .verdict import Verdict

CLIENTS = 4
RECOVER_WITHIN = 60
# Between one restart or fault and the next.
CALM = 1


class Soak:
    def __init__(self, program: Path, folder: Path, seed: int) -> None:
        self.seed, self.rng = seed, random.Random(seed)
        self.queries = workload.prepare(folder, self.rng)
        self.samples = {query.shape: query for query in self.queries}
        self.cluster = Cluster(program, folder)
        self.cluster.bring_up()
        self.balancer = Balancer(self.cluster.of("coordinator"))
        self.sessions = [Session(self.balancer.url, self.cluster.token) for _ in range(CLIENTS)]
        self.episodes: list[faults.Episode] = []
        self.checks = itertools.count()

    def create_tables(self) -> None:
        session = self.sessions[0]
        for name in workload.TABLES:
            session.run(f"create external table {name} stored as parquet location '{name}/'")
        session.run(workload.VIEW)
        for shape in workload.IN_STAGES:
            query = self.samples[shape]
            if "Stage 1" not in str(session.run(f"explain {query.sql}", query.parameters).to_pylist()):
                raise Broken(f"`{shape}` does not run in stages")

    def roll(self) -> None:
        """Workers and coordinators side by side, as `kubectl apply` has them."""

        def one_by_one(nodes: list[Node]) -> None:
            for node in nodes:
                time.sleep(CALM)
                node.signal(signal.SIGTERM)
                if status := node.await_end(DRAIN_TIMEOUT + 5):
                    raise Broken(f"{node.name} ended with status {status}")
                node.await_ready()

        with ThreadPoolExecutor() as threads:
            list(threads.map(one_by_one, [self.cluster.of("worker"), self.cluster.of("coordinator")]))
        time.sleep(CALM)

    def _ailment(self, coordinator: Node) -> str | None:
        url, token = f"grpc://{coordinator.host.address}:{FLIGHT_PORT}", self.cluster.token

        def is_well() -> bool:
            options = flight.FlightCallOptions(timeout=10, headers=[(b"authorization", f"Bearer {token}".encode())])
            with flight.connect(url) as client:
                [answer] = client.do_action(flight.Action("list-workers", b""), options)
            if away := [worker for worker in json.loads(answer.body.to_pybytes()) if not worker.get("condition")]:
                raise ConnectionError(f"some workers are away: {away}")
            session = Session(url, token)
            with contextlib.closing(session.connection):
                number = next(self.checks)
                is_current = session.defines(f"check{number}", number)
                return is_current and all(session.answers(self.samples[shape]) for shape in ("path", "join"))

        outcome = attempt("check", is_well)
        if not outcome.is_right and outcome.error is None:
            raise Broken(f"{coordinator.name} gave a wrong answer while it recovered")
        return outcome.error or (None if self.balancer.ready[coordinator] else "it is not ready")

    def await_recovery(self, clients: Clients) -> None:
        deadline = time.monotonic() + RECOVER_WITHIN

        def await_none(ailment: Callable[[], str | None]) -> None:
            while found := ailment():
                if time.monotonic() > deadline:
                    raise Broken(f"the cluster has not recovered after {RECOVER_WITHIN} s: {found}")
                time.sleep(0.3)

        with ThreadPoolExecutor() as threads:
            list(threads.map(await_none, [partial(self._ailment, node) for node in self.cluster.of("coordinator")]))
        # A driver backs off after failed connections, and fails at once meanwhile.
        await_none(partial(clients.ailment, time.monotonic()))

    def strike(self, clients: Clients, seconds: float) -> None:
        started = time.monotonic()
        for episode in faults.episodes(self.cluster, self.rng):
            if time.monotonic() - started > seconds and (not seconds or len(self.episodes) >= len(faults.ACTIONS)):
                return
            self.episodes.append(episode)
            episode.began, before = time.monotonic(), len(clients.outcomes)
            episode.strike()
            time.sleep(episode.seconds)
            episode.heal()
            self.cluster.check_running(but=episode.stopped())
            self.cluster.bring_up()
            self.await_recovery(clients)
            episode.ended = time.monotonic()
            since = clients.outcomes[before:]
            failed = sum(not outcome.is_right for outcome in since)
            print(
                f"{time.strftime('%X')} {' and '.join(map(str, episode.faults))} for {episode.seconds} s: well after "
                f"{episode.ended - episode.began:.0f} s, {len(since)} queries, {failed} failed"
            )
            time.sleep(CALM)

    def run(self, seconds: float) -> list[str]:
        """Returns what went wrong."""
        self.create_tables()
        clients, started, complaints = Clients(self.sessions, self.queries, self.seed), time.monotonic(), []
        try:
            self.roll()
            failed = sum(not outcome.is_right for outcome in clients.outcomes)
            print(
                f"rolling restart: {time.monotonic() - started:.0f} s, {len(clients.outcomes)} queries, {failed} failed"
            )
            self.strike(clients, seconds)
            self.cluster.check_running(but=[])
        except Broken as error:
            complaints.append(str(error))
        seconds = time.monotonic() - started
        stuck = clients.stop()
        verdict = Verdict(clients.outcomes, self.episodes, stuck)
        print(f"seed {self.seed}, {seconds:.0f} s\n{verdict.counts()}")
        return complaints + verdict.complaints(seconds) + self.cluster.panics()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test-soak", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=float, default=75, help="how long new faults begin; 0 is the restart alone")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the queries")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="pagescan-soak-"))
    try:
        complaints = Soak(arguments.program.absolute(), folder, arguments.seed).run(arguments.seconds)
    except Broken as error:
        complaints = [str(error)]
    for complaint, count in Counter(complaints).items():
        print(f"FAILED, {count} times: {complaint}" if count > 1 else f"FAILED: {complaint}")
    if complaints:
        print(f"The nodes' logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("passed")
    return 0


# ADBC closes a cursor again when it is collected, if closing it has failed, and then complains.
sys.unraisablehook = lambda _: None
# The nodes end with this process, the first of their namespace. A client that is stuck must not hold it up.
signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
os._exit(main())
