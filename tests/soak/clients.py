"""ADBC clients that keep one connection each, and never try a statement again."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from adbc_driver_flightsql import dbapi

from .workload import CUSTOMERS, SHAPES, Query

# Longer than a query waits for a worker's restart, and shorter than the longest faults.
HANG_AFTER = 40
PAUSE = 0.02
DEFINITION = "definition"


@dataclass(frozen=True)
class Outcome:
    shape: str
    began: float
    ended: float
    is_right: bool
    error: str | None


class Session:
    def __init__(self, url: str, token: str) -> None:
        options = {f"timeout_seconds.{call}": str(HANG_AFTER + 1) for call in ("query", "fetch", "update")}
        options = {f"adbc.flight.sql.rpc.{name}": value for name, value in options.items()}
        options["adbc.flight.sql.authorization_header"] = f"Bearer {token}"
        self.connection = dbapi.connect(url, db_kwargs=options, autocommit=True)

    def run(self, sql: str, parameters: tuple[int, ...] = ()) -> pa.Table:
        cursor = self.connection.cursor()
        try:
            cursor.execute(sql, parameters or None)
            rows = cursor.fetch_arrow_table()
        except BaseException:
            # Closing is a call too, whose error would hide the first.
            with contextlib.suppress(dbapi.Error):
                cursor.close()
            raise
        cursor.close()
        return rows

    def answers(self, query: Query) -> bool:
        return query.is_answered_by(self.run(query.sql, query.parameters))

    def defines(self, name: str, number: int) -> bool:
        """Each step fails if it takes effect twice, or if the one before took none."""
        self.run(f"create view {name} as select count(*) + {number} n from customers")
        rows = self.run(f"select n from {name}")
        self.run(f"drop view {name}")
        return bool(rows["n"].to_pylist() == [CUSTOMERS + number])


def attempt(shape: str, is_right: Callable[[], bool]) -> Outcome:
    began = time.monotonic()
    try:
        right, error = is_right(), None
    except (dbapi.Error, pa.ArrowException, OSError) as failure:
        right, error = False, " ".join(str(failure).split())
    return Outcome(shape, began, time.monotonic(), right, error)


class Clients:
    def __init__(self, sessions: list[Session], queries: list[Query], seed: int) -> None:
        self.outcomes: list[Outcome] = []
        self._latest: list[Outcome | None] = [None] * len(sessions)
        self._queries, self._stopping = queries, threading.Event()
        self._threads = [
            threading.Thread(target=self._ask, args=(session, at, random.Random(f"{seed} {at}")), daemon=True)
            for at, session in enumerate(sessions)
        ]
        for thread in self._threads:
            thread.start()

    def _ask(self, session: Session, client: int, rng: random.Random) -> None:
        shapes = [*SHAPES, DEFINITION]
        rounds = (shape for _ in itertools.count() for shape in rng.sample(shapes, len(shapes)))
        for number, shape in enumerate(rounds):
            if shape == DEFINITION:
                outcome = attempt(DEFINITION, partial(session.defines, f"v{client}_{number}", number))
            else:
                query = rng.choice([query for query in self._queries if query.shape == shape])
                outcome = attempt(query.shape, partial(session.answers, query))
            self.outcomes.append(outcome)
            self._latest[client] = outcome
            # A client that fails at once would otherwise outnumber those that work.
            if self._stopping.wait(rng.uniform(0, 2 * PAUSE) if outcome.error is None else 0.5):
                return

    def ailment(self, since: float) -> str | None:
        """None once each client has had an answer to a query that began after `since`."""
        for latest in self._latest:
            if latest is None or latest.began < since or latest.error:
                return f"a client's last outcome is {latest}"
        return None

    def stop(self) -> int:
        """The number of clients that have died, or are stuck past their driver's own time limit."""
        dead = sum(not thread.is_alive() for thread in self._threads)
        self._stopping.set()
        deadline = time.monotonic() + HANG_AFTER + 5
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        return dead + sum(thread.is_alive() for thread in self._threads)
