"""The two engines, each as a function from SQL to rows."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from google.protobuf.any_pb2 import Any
from google.protobuf.wrappers_pb2 import StringValue
from pyarrow import flight

from . import tables

Row = tuple[object, ...]
Engine = Callable[[str], list[Row]]


class Refused(Exception):
    """The engine gave an error."""


def _rows(table: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def reference(data: dict[str, pa.Table]) -> Engine:
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.execute("set TimeZone = 'UTC'")
    # Its plain operators are the reference. With its optimizer off, a fault there cannot pass for one of ours.
    database.execute("pragma disable_optimizer")
    for name, table in data.items():
        database.from_arrow(table).create(name)

    def run(sql: str) -> list[Row]:
        try:
            return _rows(database.sql(sql).to_arrow_table())
        except duckdb.Error as error:
            raise Refused(str(error)) from error

    return run


@contextmanager
def pagescan(program: Path, data: dict[str, pa.Table], workers: int, device: str) -> Iterator[Engine]:
    """With several workers, joins run in stages."""
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch, "data")).mkdir()
        tables.write(data, root)
        command = [program, "serve", "--listen", "127.0.0.1:0", "--data-dir", root, "--workers", str(workers)]
        command += ["--no-tables-file"]
        log = Path(scratch, "log")
        with log.open("w") as sink, subprocess.Popen([*map(str, command), "--device", device], stderr=sink) as server:
            try:
                run = _client(_announced_url(server, log))
                for name in data:
                    run(f"create external table {name} stored as parquet location '{name}/'")
                yield run
            finally:
                server.kill()


def _announced_url(server: subprocess.Popen[bytes], log: Path) -> str:
    while server.poll() is None:
        for line in log.read_text().splitlines(keepends=True):
            if line.startswith("serving ") and line.endswith("\n"):
                return line.split()[-1]
        time.sleep(0.05)
    raise RuntimeError(f"the server did not start: {log.read_text()}")


def _client(url: str) -> Engine:
    client, options = flight.FlightClient(url), flight.FlightCallOptions(timeout=120)

    def run(sql: str) -> list[Row]:
        # On the wire, a statement and a StringValue are the same: text in field 1.
        command = Any(
            type_url="type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery",
            value=StringValue(value=sql).SerializeToString(),
        )
        try:
            planned = client.get_flight_info(flight.FlightDescriptor.for_command(command.SerializeToString()), options)
            return _rows(client.do_get(planned.endpoints[0].ticket, options).read_all())
        except (flight.FlightUnavailableError, flight.FlightTimedOutError) as error:
            raise RuntimeError(f"the server did not answer: {sql}") from error
        except (pa.ArrowException, OSError) as error:
            raise Refused(str(error)) from error

    return run
