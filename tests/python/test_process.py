"""The process is the user's: its imports, threads, signals and forks."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pagescan
import pytest
from pyarrow import flight

ROOT = Path(__file__).parents[2]
NEVER_ENDS = "select max(value % 7) from generate_series(1, 1000000000000000)"


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120, **options).stdout


def eventually(holds):
    for _ in range(600):
        if holds():
            return
        time.sleep(0.05)
    raise AssertionError("it never held")


def threads():
    return len(os.listdir("/proc/self/task"))


def test_the_import_loads_and_starts_nothing_else():
    code = """import os, sys, pagescan
has_cuda = 'libcuda' in open('/proc/self/maps').read()
print(len(os.listdir('/proc/self/task')), {'pyarrow', 'numpy'} & set(sys.modules), has_cuda)"""
    assert python(code) == "1 set() False\n"


def test_ctrl_c_cancels_on_the_server_too(db, url, request):
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(NEVER_ENDS).to_arrow()
    assert len(db.sql("select 1").to_arrow()) == 1

    def has_stopped():
        if request.node.callspec.params["db"] == "here":
            before = time.process_time()
            time.sleep(0.2)
            return time.process_time() - before < 0.02
        options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer opensesame-opensesame")])
        [answer] = flight.connect(url).do_action(flight.Action("list-queries", b""), options)
        return [query["state"] for query in json.loads(answer.body.to_pybytes()) if "% 7" in query["sql"]] == [
            "cancelled"
        ]

    eventually(has_stopped)


def test_other_threads_go_on_and_may_close(db):
    def add(at):
        return db.sql("select id + ? from 'events/' where id = ?", [at, at]).to_arrow()[0][0].as_py()

    with ThreadPoolExecutor(9) as pool:
        waiting = pool.submit(db.sql(NEVER_ENDS).to_arrow)
        assert list(pool.map(add, range(40))) == list(range(0, 80, 2))
        db.close()
        with pytest.raises(pagescan.Error, match="closed"):
            waiting.result()


def test_closing_gives_back_threads_and_the_disk_cache(data, tmp_path):
    def once():
        with pagescan.connect(data_dir=data, device="cpu", disk_cache=tmp_path) as db:
            db.sql("select sum(id) from 'events/'").to_arrow()

    once()
    before = threads()
    for _ in range(20):
        once()
    eventually(lambda: threads() <= before + 4)


def test_a_fork_gets_errors_or_answers_and_never_hangs(data, url):
    code = """import os, sys, pagescan
def attempt(connect):
    try:
        return connect().sql("select count(*) from 'events/'").to_arrow()[0][0]
    except pagescan.Error as error:
        return "fork" in str(error)
def in_child(*connects):
    if os.fork() == 0:
        print(*map(attempt, connects), flush=True)
        sys.exit()
    assert os.wait()[1] == 0
here = lambda: pagescan.connect(data_dir=sys.argv[1], device="cpu")
there = lambda: pagescan.connect(sys.argv[2], token="opensesame-opensesame")
in_child(here)
db = here()
unread = db.sql("select * from range(1000000000000)")
in_child(lambda: db, here, there)
print(attempt(lambda: db))"""
    assert python(code, data, url) == "60000\nTrue True 60000\n60000\n"


def test_the_interpreter_ends_while_a_query_holds_a_frame():
    code = """import numpy, pagescan
db = pagescan.connect(device="cpu")
db.register("f", {"v": numpy.arange(1000)})
batches = db.sql("select * from f, range(1000000000000)").batches()
print(len(next(batches)) > 0)"""
    assert python(code) == "True\n"


def test_the_command_finds_nvrtc_among_the_wheels(tmp_path):
    (tmp_path / "nvidia").symlink_to(Path(os.environ["PAGESCAN_CUDA_LIBS"]).parents[1])
    variables = {name: value for name, value in os.environ.items() if name != "PAGESCAN_CUDA_LIBS"}
    done = subprocess.run(
        [sys.executable, "-m", "pagescan", "doctor"],
        env=variables | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert re.search("^NVRTC +ok", done.stdout, re.MULTILINE), done


def test_the_command_hears_ctrl_c_and_needs_no_standard_output():
    command = Path(sys.executable).with_name("pagescan")
    subprocess.run(["sh", "-c", '"$0" query --device cpu "select 1" >&-', command], check=True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        process = subprocess.Popen([command, "queries", "--connect", f"grpc://127.0.0.1:{silent.getsockname()[1]}"])
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait() == -signal.SIGINT


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def test_the_readmes_first_example(tmp_path):
    assert python(blocks("README.md")[0], cwd=tmp_path) == "[{'id': 42, 'user_id': 332598}]\n"


def test_the_manuals_examples(data):
    code = "\n".join(block for block in blocks("docs/python.md") if "grpc" not in block and "torch" not in block)
    checks = "print(table['id'], len(frame), joined['label'], rows['id'], len(pages))".replace("],", "].to_pylist(),")
    assert python(f"{code.replace('/data', str(data))}\n{checks}") == "[42] 15000 ['a', 'b'] [9000, 7] 2000\n"
