"""The program on a terminal and in a browser. PAGESCAN_PROGRAM names it, and CHROMIUM a browser that is not on PATH."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PROGRAM = str(Path(os.environ["PAGESCAN_PROGRAM"]).resolve())
MARKUP = "<img src=x onerror=alert(1)>"
# It scans a table, and then goes on for hours.
ENDLESS = "select max(a.id + g.value) from 't' a, generate_series(1, 1000000000000) g"


def eventually(what, check):
    deadline = time.monotonic() + 90
    while not (found := check()):
        assert time.monotonic() < deadline, f"never saw {what}"
        time.sleep(0.05)
    return found


@pytest.fixture
def folder(tmp_path):
    """`t` has two files of two row groups, each of ten pages. No bound can prune by `mixed`."""
    ids = range(4000)
    table = pa.table({"id": ids, "mixed": [n % 100 * 40 + n // 100 for n in ids], MARKUP: [-n for n in ids]})
    (tmp_path / "t").mkdir()
    for start, name in [(0, "a"), (2000, "b" + MARKUP)]:
        pq.write_table(
            table.slice(start, 2000),
            tmp_path / "t" / f"{name}.parquet",
            row_group_size=1000,
            max_rows_per_page=100,
            use_dictionary=False,
            write_page_index=True,
        )
    return tmp_path


def environment(folder):
    return {"HOME": str(folder), "PAGESCAN_DEVICE": "cpu", "TERM": "xterm", "LANG": "C.UTF-8"}


class Server:
    def __init__(self, folder, flags):
        self.folder, self.log, self.children = folder, folder / "log", []
        self.client_flags = []
        with self.log.open("w") as log:
            self.process = self.start("serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", *flags, stderr=log)

    def start(self, *arguments, **streams):
        child = subprocess.Popen([PROGRAM, *arguments], cwd=self.folder, env=environment(self.folder), **streams)
        self.children.append(child)
        return child

    def announced(self, what):
        def line():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(rf"^{what}.* on (\S+)\n", self.log.read_text(), re.MULTILINE)

        return eventually(what, line)[1]

    def client(self, command, *arguments):
        flags = ["--connect", self.url, *self.client_flags]
        return self.start(command, *flags, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def run(self, command, *arguments):
        output, errors = (client := self.client(command, *arguments)).communicate()
        assert client.returncode == 0, errors
        return output

    def queries(self):
        return json.loads(self.run("queries", "--format=json"))

    def until(self, state):
        """The latest query, once it is in this state."""
        return eventually(state, lambda: [query for query in self.queries()[-1:] if query["state"] == state])[0]


@pytest.fixture
def serve(folder):
    servers = []

    def start(*flags):
        servers.append(server := Server(folder, flags))
        server.page, server.url = server.announced("status page"), server.announced("serving")
        return server

    yield start
    for child in [child for server in servers for child in server.children]:
        child.kill()
        child.wait()
