"""Fails if any query's rows differ, or if either engine refuses too many for the comparison to mean much."""

import argparse
import sys
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from . import engines, tables
from .engines import Engine, Refused, Row
from .queries import Query, generate

# Each run of this many seeds has tables of its own.
SEEDS_PER_TABLES = 250
MAX_REFUSED = 0.03
MAX_EMPTY = 0.5


def _comparable(cell: object) -> object:
    """The engines may give a value different types, such as a decimal and a double for `1.5`."""
    if isinstance(cell, float):
        return Decimal(f"{cell:.13g}")
    if isinstance(cell, datetime) and cell.tzinfo:
        return cell.astimezone(UTC)
    return cell


def _difference(query: Query, got: list[Row], expected: list[Row]) -> str | None:
    ours, theirs = ([tuple(map(_comparable, row)) for row in rows] for rows in (got, expected))
    extra, missing = Counter(ours) - Counter(theirs), Counter(theirs) - Counter(ours)
    if extra or missing:
        some_extra, some_missing = (list(rows.elements())[:3] for rows in (extra, missing))
        return f"{len(ours)} rows for {len(theirs)}; extra: {some_extra}; missing: {some_missing}"
    return "the same rows in another order" if query.ordered and ours != theirs else None


def _compare(seed: int, ours: Engine, theirs: Engine) -> tuple[str, str | None]:
    """The outcome, and what there is to say of it."""
    query = generate(seed)
    try:
        expected = theirs(query.sql)
    except Refused as error:
        return "refused by DuckDB", str(error).splitlines()[0]
    try:
        got = ours(query.sql)
    except Refused as error:
        return "refused by pagescan", " ".join(str(error).split())[:400]
    if difference := _difference(query, got, expected):
        return "different", difference
    return "same" if expected else "same and empty", None


def _seeds(text: str) -> range:
    start, _, end = text.partition("..")
    return range(int(start), int(end) if end else int(start) + 1)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("program", type=Path, help="the pagescan program")
    parser.add_argument("seeds", type=_seeds, help="one seed, or FIRST..END; each is one query")
    parser.add_argument("--workers", type=int, default=1, help="with several, joins run in stages")
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    arguments = parser.parse_args()
    outcomes = Counter[str]()
    for group in sorted({seed // SEEDS_PER_TABLES for seed in arguments.seeds}):
        data = tables.make(group)
        theirs = engines.reference(data)
        with engines.pagescan(arguments.program, data, arguments.workers, arguments.device) as ours:
            for seed in (seed for seed in arguments.seeds if seed // SEEDS_PER_TABLES == group):
                outcome, detail = _compare(seed, ours, theirs)
                outcomes[outcome] += 1
                if detail:
                    print(f"seed {seed}, {outcome}: {detail}\n    {generate(seed).sql}", flush=True)
    print(", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()))
    allowed = {
        "different": 0,
        "refused by DuckDB": MAX_REFUSED,
        "refused by pagescan": MAX_REFUSED,
        "same and empty": MAX_EMPTY if outcomes.total() >= 100 else 1,
    }
    failed = [outcome for outcome, share in allowed.items() if outcomes[outcome] > share * outcomes.total()]
    for outcome in failed:
        print(f"failed: over {allowed[outcome]:.0%} were {outcome}")
    return int(bool(failed) or not outcomes)


sys.exit(main())
