"""The command line on a pseudo-terminal, read through a terminal emulator."""

import csv
import io
import json
import re
import signal
import subprocess

import pexpect
import pyarrow as pa
import pyarrow.parquet as pq
import pyte
import pytest
from conftest import ENDLESS, PROGRAM, environment, eventually

# It would set the window's title, clear the screen twice over, overwrite its line and reverse what follows.
HOSTILE = 'a\x1b]0;title\x07\x1b[2J\x9b2J\r\n"b",\u202e'
SHOWN = r'a\u001b]0;title\u0007\u001b[2J\u009b2J\r\n"b",\u202e'
UP, LEFT = "\x1b[A", "\x1b[D"
BAR = r"\d+% ▕.*▏ .* s, [1-9][\d.]* kB read"


class Terminal:
    def __init__(self, folder, *command, columns=80):
        self.screen = pyte.Screen(columns, 100)
        self.stream, self.raw = pyte.Stream(self.screen), ""
        self.child = pexpect.spawn(
            command[0], list(command[1:]), cwd=folder, env=environment(folder), dimensions=(100, columns)
        )
        self.pending = io.BytesIO()

    def read(self):
        """Returns whether the program has closed the terminal."""
        try:
            self.pending.write(self.child.read_nonblocking(1 << 16, timeout=0.05))
        except (pexpect.TIMEOUT, pexpect.EOF) as why:
            return isinstance(why, pexpect.EOF)
        seen, self.raw = len(self.raw), self.pending.getvalue().decode(errors="ignore")
        self.stream.feed(self.raw[seen:])
        return False

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def shows(self, pattern):
        try:
            eventually(pattern, lambda: [self.read(), re.search(pattern, self.text)][1])
        except AssertionError:
            pytest.fail(f"never saw {pattern} in:\n{self.text}")

    def enter(self, keys, answer):
        self.child.send(keys)
        self.shows(answer + r"\npagescan>$")

    def finish(self):
        eventually("its end", self.read)
        self.child.wait()
        return self.text


@pytest.fixture
def terminal(folder):
    opened = []

    def start(*arguments, program=PROGRAM, **size):
        opened.append(Terminal(folder, program, *arguments, **size))
        return opened[-1]

    yield start
    for one in opened:
        one.child.close(force=True)


def test_a_table_is_aligned_and_fits(terminal):
    sql = "select id, repeat('語', id % 30) as wide, repeat('x', 99) as long from t order by id"
    shown = terminal("query", sql, columns=60)
    lines = shown.finish().splitlines()
    # The emulator says in which cells the borders have come to lie.
    rows = [shown.screen.buffer[row] for row in range(46)]
    borders = {tuple(at for at in range(60) if row[at].data in set("│┌┬┐├┼┤└┴┘")) for row in rows}
    assert borders == {(0, 8, 34, 59)}
    assert lines[5].startswith("│     1 │ 語 ") and lines[44].startswith("│  3999 │ 語") and "…" in lines[44]
    assert lines[46] == "Showing 40 of 4,000 rows."
    assert re.fullmatch(r"4,000 rows in [\d.]+ m?s, [\d.]+ kB read", lines[47]) and len(lines) == 48


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_values_and_names_stay_text(folder, terminal, form):
    pq.write_table(pa.table({HOSTILE: [HOSTILE]}), folder / "h")
    shown = terminal("query", f"--format={form}", "select * from h", columns=200)
    text = shown.finish()
    assert not re.search("[\x1b\x07\x9b\u202e]", shown.raw) and text.count(SHOWN[:38]) == 2

    command = [PROGRAM, "query", f"--format={form}", "select * from h"]
    piped = subprocess.run(command, cwd=folder, env=environment(folder), capture_output=True).stdout.decode()
    if form == "table":
        assert piped.count(SHOWN) == 2 and len(piped.splitlines()) == 6
    elif form == "csv":
        assert list(csv.reader(io.StringIO(piped, newline=""))) == [[HOSTILE], [HOSTILE]]
    else:
        assert json.loads(piped) == json.loads(text.splitlines()[0]) == [{HOSTILE: HOSTILE}]


def test_errors_and_lists_stay_text(serve, terminal):
    server = serve("--log=info")
    for flags in [[], ["--connect", server.url]]:
        shown = terminal("query", *flags, f"select cast('{HOSTILE}' as int)", columns=200)
        first, *later = shown.finish().splitlines()
        assert first.startswith("error: ") and SHOWN[:38] in first and all(line.startswith("  ") for line in later)
        assert shown.child.exitstatus == 1 and not re.search("[\x1b\x07\x9b\u202e]", shown.raw)
    listed = terminal("queries", "--connect", server.url, columns=500)
    assert listed.finish().count(SHOWN) == 2
    log = server.log.read_bytes().decode()
    assert not re.search("[\x1b\x07\x9b\u202e\r]", log) and len(log.splitlines()) == 4
    assert "cannot show this format" in terminal("query", "--format=parquet", "select 1").finish()


def test_the_prompt_edits_several_lines_and_remembers_them(folder, terminal):
    prompt = terminal("query")
    prompt.shows("pagescan>$")
    prompt.child.send("select ';' as a,\r")
    prompt.enter("40 + 2 as b;\r", r"│ ;    │    42 │\n.*\n1 row in .*")
    prompt.enter("selec;\r", r"error: .*selec.*\n.*")
    prompt.enter("select 'abandoned\x03", "abandoned")
    prompt.child.sendeof()
    prompt.finish()
    assert prompt.child.exitstatus == 0 and (folder / ".pagescan_history").stat().st_mode & 0o077 == 0

    # In another session, with the results in a file.
    prompt = terminal("-c", '"$0" query --format=csv >results', PROGRAM, program="/bin/sh")
    prompt.shows("pagescan>$")
    prompt.enter(UP + UP + LEFT * len(" as b;") + "0\r", "1 row in .*")
    prompt.enter(".mode json\r", r"\.mode json")
    prompt.enter("select 1 as c;\r", r"as c;\n1 row in .*")
    prompt.child.send(".quit\r")
    prompt.finish()
    assert (folder / "results").read_text() == 'a,b\n;,60\n[{"c":1}]\n'


@pytest.mark.parametrize("remote", [False, True])
def test_ctrl_c_cancels_long_work_and_returns_to_the_prompt(serve, terminal, remote):
    server = serve()
    prompt = terminal("query", *(["--connect", server.url] if remote else []), columns=100)
    prompt.shows("pagescan>$")
    for _ in range(2):
        prompt.child.send(ENDLESS + ";\r")
        prompt.shows(BAR)
        prompt.enter("\x03", "cancelled")
        assert "▕" not in prompt.text
    if remote:
        server.until("cancelled")
    prompt.enter("select count(*) from 't';\r", r"4000 │\n.*\n1 row in .*")


def test_ctrl_c_ends_a_command_and_leaves_no_file(folder, terminal):
    shown = terminal("query", "--output=out.csv", ENDLESS)
    shown.shows(BAR)
    shown.child.sendintr()
    assert shown.finish().endswith("error: cancelled") and "▕" not in shown.text
    assert shown.child.signalstatus == signal.SIGINT and [path.name for path in folder.iterdir()] == ["t"]


def test_ctrl_c_ends_a_command_whose_pipe_is_full(serve):
    client = serve().client("query", "--format=csv", "select * from generate_series(1, 1000000000000)")
    client.stdout.read(10)
    eventually("it block", lambda: "pipe_write" in open(f"/proc/{client.pid}/wchan").read())
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == -signal.SIGINT


def test_a_query_is_listed_and_cancelled_from_another_shell(serve):
    server = serve("--workers=2")
    client = server.client("query", ENDLESS)
    query = server.until("running")
    eventually("a second pass", lambda: server.queries()[-1]["seconds"] > 1)
    assert query["sql"] == ENDLESS and server.run("cancel", query["id"]) == ""
    # Without a terminal there was no bar.
    assert client.communicate() == ("", f"error: query {query['id']} was cancelled\n") and client.returncode == 1
    assert "has ended already" in server.client("cancel", query["id"]).communicate()[1]
    workers = json.loads(server.run("workers", "--format=json"))
    assert [worker["state"] for worker in workers] == ["running"] * 2 and sum(w["bytes_read"] for w in workers) > 0


def test_bash_completes_commands_and_flags(terminal):
    shell = terminal("--norc", program="/bin/bash")
    shell.child.send(f"source <({PROGRAM} completions bash)\rpagescan quer\t\t")
    shell.shows(r"query +queries|queries +query")
    shell.child.send("y --form\tpar\t")
    shell.shows("pagescan query --format parquet$")


def test_the_prompt_keeps_lines_typed_ahead_and_hears_ctrl_c_while_it_writes(folder, terminal):
    prompt = terminal("-c", 'exec "$0" query --format=csv >results', PROGRAM, program="/bin/sh")
    prompt.shows("pagescan>$")
    prompt.child.send("select 11 as a;\rselect * from generate_series(1, 1000000000000);\r")
    results = folder / "results"
    eventually("many rows", lambda: results.stat().st_size > 100_000)
    prompt.enter("\x03", "cancelled")
    assert results.read_text().startswith("a\n11\nvalue\n1\n")
    assert "--output takes the results" in terminal("query", "--output=out.csv").finish()


def test_no_result_is_lost_in_silence(folder):
    def run(line):
        return subprocess.run(["/bin/bash", "-o", "pipefail", "-c", line, PROGRAM], cwd=folder, capture_output=True)

    closed = run("$0 query --format csv 'select * from range(1000000); select 1' | head -1")
    assert closed.returncode == 1 and b"later statements were not run" in closed.stderr
    assert b"two columns are named id" in run("$0 query --format json 'select a.id, b.id from t a, t b limit 1'").stderr
    run("echo kept >log; $0 query --format csv --output /dev/stdout 'select 1 as a' >>log")
    assert (folder / "log").read_text() == "kept\na\n1\n"
