"""Scan jobs, from plain `pyarrow.flight` and from the command line."""

import json
import random
import subprocess

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import flight
from rig import FILE_ROWS, GROUP_ROWS, PAGE_ROWS, PROGRAMS, serving, write

PARTS = [f"events/part-{part}.parquet" for part in range(3)]


def where(column, op, value=None):
    return {"column": column, "op": op, "value": value}


def pages(file, column, row_group, *page_ids):
    return {"file": file, "column": column, "row_group": row_group, "page_ids": page_ids}


def ids(table):
    return table["id"].to_pylist()


def cost(server):
    return server.ended("")["stats"]


def stored_pages(server, file, column, row_group):
    [answer] = server.action("page-map", json.dumps({"file": file, "column": column, "row_group": row_group}).encode())
    return json.loads(answer)["row_groups"][0]["columns"][0]["pages"]


def test_a_job_is_a_ticket_or_a_descriptor(server, truth):
    for job in [{"table": "events"}, {"location": "events/"}, {"table": "events", "rows": list(range(len(truth)))}]:
        descriptor = flight.FlightDescriptor.for_command(json.dumps(job))
        info = server.flight.get_flight_info(descriptor)
        assert info.schema == server.flight.get_schema(descriptor).schema == truth.schema
        assert server.flight.do_get(info.endpoints[0].ticket).read_all().sort_by("id").equals(truth)
        assert server.job(**job).sort_by("id").equals(truth)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (where("id", "=", 31_234), [31_234]),
        (where("id", "<", 2.5), [0, 1, 2]),
        (where("small", "<=", 1), [0, 1]),
        (where("small", ">", 2**64 - 1), []),
        (where("id", ">", 59_998), [59_999]),
        (where("id", "between", [5, 7]), [5, 6, 7]),
        (where("id", "in", [9, 3, 50_000, -1, 9]), [3, 9, 50_000]),
        (where("id", "in", []), []),
        (where("name", "like", "name 03123_"), list(range(31_230, 31_240))),
        (where("name", "=", "' or '1'='1"), []),
        (where("score", "in", [i / 7 for i in range(3000)]), list(range(3000))),
        (where("price", "=", 312.34), [31_234]),
        (where("price", ">=", "599.9899999999999999999"), [59_999]),
        (where("price", "<", 2e-2), [0, 1]),
        (where("price", "in", [1, 1e2]), [100, 10_000]),
        (where("at", "=", "2024-01-01T00:05:00"), [5]),
        (where("at_utc", "=", "2024-01-01T01:05:00+01:00"), [5]),
        (where("user.id", "=", 1), [3, 4]),
        ({"and": [where("day", "=", "2024-01-02"), where("id", "<", 1442)]}, [1440, 1441]),
        ({"and": [where("id", "<", 9), where("kind", "is null")]}, [3, 7]),
        ({"and": [where("id", "<", 5), where("kind", "is not null"), where("id", "!=", 1)]}, [0, 2, 4]),
        ({"and": [where("id", "<", 5), where("kind", "not in", ["view", "buy"])]}, [0, 4]),
        ({"or": [where("id", "=", 1), {"not": where("id", "<", 59_999)}]}, [1, 59_999]),
        ({"or": []}, []),
    ],
)
def test_filters(server, condition, expected):
    assert sorted(ids(server.job(table="events", columns=["id"], filter=condition))) == expected


@pytest.mark.parametrize("condition", [where("small", "=", 31_235), where("price", "=", 312.35)])
def test_a_filter_prunes(server, condition):
    result = server.job(location="events/", columns=["user.name", "id"], filter=condition)
    assert result.to_pylist() == [{"user.name": "user 10411", "id": 31_235}]
    assert (cost(server)["row_groups_read"], cost(server)["pages_read"]) == (1, 3)


def test_a_limit_reads_little(server):
    assert server.job(table="events", columns=["id"], limit=5).num_rows == 5
    assert cost(server)["pages_read"] == 1


def test_rows_come_in_the_order_asked(server, truth):
    chance = random.Random(1)
    scattered = chance.choices(range(len(truth)), k=20_000)
    runs = [*range(45_000, 59_000), 7, 7, *range(9_000, 23_000), *range(9_500, 9_400, -1), 59_999]
    for positions in [scattered, runs, [0], []]:
        assert server.job(table="events", rows=positions).equals(truth.take(pa.array(positions, pa.int64())))


def test_rows_of_named_files(server, truth):
    files = [{"file": PARTS[2], "rows": [19_999, 0]}, {"file": PARTS[0], "rows": [5]}, {"file": PARTS[2], "rows": [0]}]
    for table in [{}, {"table": "events"}, {"location": "events/"}]:
        assert server.job(files=files, **table).equals(truth.take([59_999, 40_000, 5, 40_000]))
    fields = server.job(files=files[1:], columns=["user.name", "tags", "user"])
    assert fields.to_pydict()["user.name"] == [None, "user 13333"]


def test_rows_bring_their_partitions_and_missing_columns(server, data):
    write(pa.table({"id": [1, 2], "unit": ["m", "kg"]}), data / "split/year=2023/a.parquet")
    write(pa.table({"id": pa.array([], pa.int64())}), data / "split/year=2023/b.parquet")
    write(pa.table({"id": pa.array([3], pa.int32())}), data / "split/year=2024/a.parquet")
    expected = {"id": [3, 2], "unit": [None, "kg"], "year": [2024, 2023]}
    assert server.job(location="split/", rows=[2, 1]).to_pydict() == expected
    assert server.job(location="split/", columns=["year"], rows=[2, 1])["year"].to_pylist() == [2024, 2023]


@pytest.mark.parametrize("file", [PARTS[0], "unindexed.parquet"])
def test_rows_cost_only_their_pages(server, file):
    positions, columns = [17_500, 3, 17_999, 3, 8_000], ["id", "name"]
    job = {"files": [{"file": file, "rows": positions}], "columns": columns}
    places = {(row // GROUP_ROWS, row % GROUP_ROWS // PAGE_ROWS) for row in positions}
    wanted = [stored_pages(server, file, column, group)[page] for column in columns for group, page in places]
    assert ids(server.job(**job)) == positions
    stats = cost(server)
    assert (stats["pages_read"], stats["dictionaries_read"], stats["row_groups_read"]) == (6, 0, 2)
    assert stats["bytes_read"] - stats["metadata_bytes_read"] == sum(page["bytes"]["length"] for page in wanted)


@pytest.mark.parametrize("file", [PARTS[0], "unindexed.parquet"])
def test_pages_of_many_files(server, truth, file):
    asked = [pages(PARTS[1], "name", 1, 9, 0), pages(file, "name", 0, 2)]
    starts = [FILE_ROWS + GROUP_ROWS + 9 * PAGE_ROWS, FILE_ROWS + GROUP_ROWS, 2 * PAGE_ROWS]
    expected = pa.concat_tables(truth.slice(start, PAGE_ROWS) for start in starts)
    assert server.job(pages=asked).equals(expected.select(["name"]))
    assert cost(server)["pages_read"] == 3
    assert server.job(pages=asked, columns=["id", "tags"]).equals(expected.select(["id", "tags"]))


@pytest.mark.parametrize(("column", "name"), [("id", "id"), ("user.name", "user.name"), ("tags.list.element", "tags")])
def test_pages_hold_what_the_page_ticket_gives(server, column, name):
    ticket = pages(PARTS[1], column, 0, 0, 7, 8)
    assert server.job(pages=[ticket])[name].to_pylist() == server.job(**ticket)[column].to_pylist()


@pytest.mark.parametrize(
    ("job", "mention"),
    [
        ({"files": [{"file": PARTS[1], "rows": [0, 20_000]}]}, f"{PARTS[1]}: no row 20000; choose from 0 to 19999"),
        ({"table": "events", "rows": [60_000]}, "events/: no row 60000; choose from 0 to 59999"),
        ({"table": "events", "rows": [-1]}, "bad job .*-1"),
        ({"table": "events", "files": [{"file": "unindexed.parquet", "rows": [0]}]}, "unindexed.parquet: .*no such"),
        ({"files": [{"file": "none.parquet", "rows": [0]}]}, "none.parquet: no such file"),
        ({"files": [{"file": "events/", "rows": [0]}]}, "events/: this is a folder"),
        ({"files": [{"file": "../a.parquet", "rows": [0]}]}, "outside the data folder"),
        ({"pages": [pages(PARTS[0], "id", 1, 10)]}, f"{PARTS[0]}, column id, row group 1: no page 10"),
        ({"pages": [pages(PARTS[0], "id", 2, 0)]}, f"{PARTS[0]}: no row group 2"),
        ({"pages": [pages("unindexed.parquet", "tags", 0, 0)]}, "unindexed.parquet.*no index"),
        ({"table": "none"}, "no table none"),
        ({"table": "events", "columns": ["ids"]}, "no column ids; the columns are id, small"),
        ({"table": "events", "columns": ["id", "id"], "rows": [0]}, "id twice"),
        ({"table": "events", "columns": []}, "is empty"),
        ({"table": "events", "colums": ["id"]}, "unknown field `colums`"),
        ({"table": "events", "location": "events/"}, "both"),
        ({"rows": [0]}, "no table, location or file"),
        ({"table": "events", "rows": [0], "filter": where("id", "=", 0)}, "in one way"),
        ({"table": "events", "filter": "id = 1"}, "expected a filter"),
        ({"table": "events", "filter": {"column": "id"}}, "a filter is one of"),
        ({"table": "events", "filter": where("id", "~", 1)}, "no op `~`"),
        ({"table": "events", "filter": where("id", "=")}, "not null"),
        ({"table": "events", "filter": where("id", "=", "one")}, "column id: .*one.* is no value for Int64"),
        ({"table": "events", "filter": where("name", "=", 1)}, "column name: 1 is no value for Utf8"),
        ({"table": "events", "filter": where("day", "=", "soon")}, "soon"),
        ({"table": "events", "filter": {"or": [where("id", "=", 1)] * 2001}}, "over 2000"),
        ({"file": PARTS[0], "column": "id"}, "missing field `row_group`"),
    ],
)
def test_bad_jobs_are_refused(server, job, mention):
    with pytest.raises(pa.ArrowException, match=mention):
        server.job(**job)


def test_a_sidecar_tells_the_rows_of_a_list_s_pages(server, cursor, data, truth):
    write(truth.select(["tags"]).slice(0, GROUP_ROWS), data / "lists/a.parquet", index=False)
    cursor.executescript("create index on 'lists/'")
    ticket = pages("lists/a.parquet", "tags", 0, 3)
    assert server.job(pages=[ticket]).equals(truth.select(["tags"]).slice(3 * PAGE_ROWS, PAGE_ROWS))


def test_a_view_can_be_filtered_but_has_no_positions(server, cursor):
    cursor.execute("create view early as select id from events where id < 3")
    assert sorted(ids(server.job(table="early", filter=where("id", ">", 0)))) == [1, 2]
    with pytest.raises(pa.ArrowInvalid, match="no view"):
        server.job(table="early", rows=[0])


def test_a_job_waits_its_turn_and_keeps_to_the_deadline(data):
    # Far more than fits between the server and a client that does not read.
    long = flight.Ticket(json.dumps({"pages": [pages(PARTS[0], "name", 0, *range(10))] * 2_000}))
    with serving(data, "--max-queries", "1", "--max-queued", "0", "--query-timeout", "5") as server:
        reader = server.flight.do_get(long)
        reader.read_chunk()
        with pytest.raises(pa.ArrowException, match="--max-queries"):
            server.job(location="events/", rows=[0])
        assert "--query-timeout" in server.ended('"pages"')["error"]


def test_only_rows_that_wait_count_against_the_memory_limit(data, truth):
    with serving(data, "--query-memory", "4MiB") as server:
        assert server.job(location="events/", rows=list(range(len(truth)))).equals(truth)
        with pytest.raises(pa.ArrowException, match="--query-memory"):
            server.job(location="events/", rows=list(range(len(truth)))[::-1] * 2)


def scan(*arguments, job=None):
    command = [PROGRAMS / "pagescan", "scan", *arguments]
    return subprocess.run(command, input=job and json.dumps(job).encode(), capture_output=True)


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_line(server, data, truth, tmp_path, remote):
    engine = ["--connect", server.url] if remote else ["--data-dir", data, "--device", "cpu"]
    job = {"location": "events/", "columns": ["id", "name"], "rows": [45_000, 2, 45_000]}
    assert scan("-", *engine, "--format", "csv", job=job).stdout.decode().splitlines() == [
        "id,name",
        "45000,name 045000",
        "2,name 000002",
        "45000,name 045000",
    ]

    path, output, stats = tmp_path / "job.json", tmp_path / "rows.arrows", tmp_path / "stats.json"
    path.write_text(json.dumps({"location": "events/", "filter": where("id", "<", 10)}))
    assert scan(path, *engine, "--format", "arrow", "--output", output, "--stats", stats).returncode == 0
    assert pa.ipc.open_stream(output).read_all().equals(truth.filter(pc.field("id") < 10))
    assert json.loads(stats.read_text())["row_groups_read"] == 1

    failed = scan("-", *engine, "--output", tmp_path / "none.csv", job={**job, "rows": [60_000]})
    assert failed.returncode == 1 and b"no row 60000" in failed.stderr and not (tmp_path / "none.csv").exists()
    assert b"none.json" in scan(tmp_path / "none.json", *engine).stderr


def test_numbers_are_compared_in_their_column_s_type(server, data):
    table = pa.table({"big": [2**53, 2**53 + 1], "real": pa.array([0.1, 0.2], pa.float32())})
    write(table, data / "numbers.parquet")
    for condition, expected in [(where("big", "in", [2**53 + 1, 0.5]), 2**53 + 1), (where("real", "=", 0.1), 2**53)]:
        assert server.job(location="numbers.parquet", filter=condition)["big"].to_pylist() == [expected]
