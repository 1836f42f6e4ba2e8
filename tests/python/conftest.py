"""The module is the installed wheel's, and so is the server's command."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pagescan
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS, FILES, PAGE_ROWS = 60_000, 3, 1000

# A run in the background inherits an ignored Ctrl-C, and would pass that on to the programs that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def truth():
    ids = np.arange(ROWS)
    return pa.table(
        {
            "id": ids,
            "kind": pa.array(["click", "view", "buy", None] * (ROWS // 4)),
            "score": (ids / 4).astype("float32"),
            "embedding": pa.FixedSizeListArray.from_arrays(np.repeat(ids, 4).astype("float32"), 4),
        }
    )


@pytest.fixture(scope="session")
def data(tmp_path_factory, truth):
    folder = tmp_path_factory.mktemp("data")
    (folder / "events").mkdir()
    for part in range(FILES):
        layout = {"row_group_size": 10_000, "max_rows_per_page": PAGE_ROWS, "use_dictionary": ["kind"]}
        rows = truth.slice(part * ROWS // FILES, ROWS // FILES)
        pq.write_table(rows, folder / f"events/{part}.parquet", write_page_index=True, **layout)
    return folder


@pytest.fixture(scope="session")
def url(data, tmp_path_factory):
    """Of a server that wants a token."""
    tokens = tmp_path_factory.mktemp("secrets") / "tokens"
    tokens.touch(0o600)
    tokens.write_text("opensesame-opensesame")
    command = [Path(sys.executable).with_name("pagescan"), "serve", "--listen", "127.0.0.1:0", "--data-dir", data]
    command += ["--device", "cpu", "--workers", "2", "--writable", "out", "--max-queries", "12", "--token-file", tokens]
    command += ["--no-tables-file"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr if line.startswith("serving ")).split()[-1]
        finally:
            process.kill()


@pytest.fixture
def here(data):
    with pagescan.connect(data_dir=data, device="cpu") as connection:
        yield connection


@pytest.fixture
def there(url):
    with pagescan.connect(url, token="opensesame-opensesame") as connection:
        yield connection


@pytest.fixture(params=["here", "there"])
def db(request):
    return request.getfixturevalue(request.param)
