"""`pagescan serve`, as a Flight SQL client sees it."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from google.protobuf.any_pb2 import Any
from google.protobuf.wrappers_pb2 import StringValue
from pyarrow import flight

from .data import Data


def statement(sql: str) -> flight.FlightDescriptor:
    # On the wire, a statement and a StringValue are the same: text in field 1.
    command = Any(
        type_url="type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery",
        value=StringValue(value=sql).SerializeToString(),
    )
    return flight.FlightDescriptor.for_command(command.SerializeToString())


class Server:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self.pid = url, pid
        self.client = flight.FlightClient(url, generic_options=[("grpc.use_local_subchannel_pool", 1)])

    def another_client(self) -> "Server":
        return Server(self.url, self.pid)

    def stream(self, sql: str) -> flight.FlightStreamReader:
        planned = self.client.get_flight_info(statement(sql))
        return self.client.do_get(planned.endpoints[0].ticket)

    def __call__(self, sql: str) -> pa.Table:
        return self.stream(sql).read_all()

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6


@contextmanager
def started(
    data: Data, tables: set[str], *flags: str, cached: bool = False, variables: dict[str, str] | None = None
) -> Iterator[Server]:
    flags += () if cached else ("--gpu-cache", "0")
    for table in tables:
        data.files(table)
    command = [os.environ["PAGESCAN"], "serve", "--listen", "127.0.0.1:0", "--data-dir", str(data.root), *flags]
    variables = {"PAGESCAN_NO_TABLES_FILE": "true", **(variables or {})}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            server = Server(_announced_url(process), process.pid)
            for table in tables:
                server(f"create external table {table} stored as parquet location '{table}/'")
            yield server
        finally:
            process.kill()


def _announced_url(process: subprocess.Popen[str]) -> str:
    log = ""
    for line in process.stderr or []:
        if line.startswith("serving "):
            return line.split()[-1]
        log += line
    raise RuntimeError(f"the server did not start: {log}")
