"""The calls that the ADBC driver never makes, and those of the JDBC driver, as bytes on the wire."""

import itertools
import json

import pyarrow as pa
import pytest
from pyarrow import flight
from rig import ENDLESS, write

PREFIX = "type.googleapis.com/arrow.flight.protocol.sql."


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """A protobuf message with these fields, numbered from 1."""
    encoded = b""
    for number, value in enumerate(fields, 1):
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        elif value is not None:
            payload = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(payload)) + payload
    return encoded


def parse(encoded):
    fields, rest = {}, iter(encoded)

    def number(byte):
        return byte if byte < 128 else byte & 127 | number(next(rest)) << 7

    for tag in rest:
        value = number(next(rest))
        fields[tag >> 3] = bytes(itertools.islice(rest, value)) if tag & 7 == 2 else value
    return fields


def packed(name, *fields):
    return message(PREFIX + name, message(*fields))


def command(name, *fields):
    return flight.FlightDescriptor.for_command(packed(name, *fields))


def fetch(server, descriptor, client=None):
    client = client or server.flight
    info = client.get_flight_info(descriptor)
    [endpoint] = info.endpoints
    table = client.do_get(endpoint.ticket).read_all()
    assert table.schema.equals(info.schema, check_metadata=True)
    return table


def describe_and_fetch(server, name, *fields):
    table = fetch(server, command(name, *fields))
    assert server.flight.get_schema(command(name, *fields)).schema == table.schema
    return table


def prepare(server, sql):
    [result] = server.action("CreatePreparedStatement", packed("ActionCreatePreparedStatementRequest", sql))
    fields = parse(parse(result)[2])
    return fields[1], *(pa.ipc.read_schema(pa.py_buffer(fields[at])) for at in (2, 3))


def put(server, descriptor, batch):
    writer, reader = server.flight.do_put(descriptor, batch.schema)
    with writer:
        writer.write_batch(batch)
        writer.done_writing()
        result = reader.read()
    return parse(result.to_pybytes() if result else b"")


def test_the_calls_of_jdbc_for_a_query(server):
    handle, columns, parameters = prepare(server, "select name from events where small = ? limit ?")
    assert (columns.types, parameters.types) == ([pa.string()], [pa.int32(), pa.int64()])
    assert server.flight.get_schema(command("CommandPreparedStatementQuery", handle)).schema == columns
    for value in [5, 6]:
        values = pa.record_batch([[value], [1]], parameters)
        handle = put(server, command("CommandPreparedStatementQuery", handle), values)[1]
        result = describe_and_fetch(server, "CommandPreparedStatementQuery", handle)
        assert result.to_pydict() == {"name": [f"name 00000{value}"]}
    assert server.action("ClosePreparedStatement", packed("ActionClosePreparedStatementRequest", handle)) == []


def test_the_calls_of_jdbc_for_an_update(server):
    """It knows an update by its lack of columns, and would run it a second time after a count of -1."""
    for sql, count in [("create table two (x int)", 0), ("insert into two values (1), (2)", 2), ("drop table two", 0)]:
        handle, columns, _ = prepare(server, sql)
        assert len(columns) == 0
        assert put(server, command("CommandPreparedStatementUpdate", handle), pa.record_batch([])).get(1, 0) == count


def test_get_schema_runs_nothing(server):
    assert len(server.flight.get_schema(command("CommandStatementQuery", "drop table events")).schema) == 0
    assert describe_and_fetch(server, "CommandStatementQuery", "select id, kind from events limit 1").num_rows == 1


def test_sql_info_answers_all_that_jdbc_asks_in_the_types_that_it_expects(server):
    table = describe_and_fetch(server, "CommandGetSqlInfo")
    names, values = table["info_name"].to_pylist(), table["value"].combine_chunks()
    kinds = dict(zip(names, (values.type.field(code).name for code in values.type_codes.to_pylist()), strict=True))
    assert {*range(5), *range(500, 568), *range(572, 577)} <= set(kinds)
    assert {kinds[name] for name in [*range(541, 556), *range(557, 563)]} == {"bigint_value"}
    assert {kinds[name] for name in [522, 525, 526, 528, 533, 534, 535, 538, 540, 564, 567]} == {"int32_bitmask"}
    info = dict(zip(names, values.to_pylist(), strict=True))
    assert (info[0], info[8], info[9], info[563]) == ("pagescan", 0, True, False)
    assert "sqrt" in info[509] and "upper" in info[510] and "coalesce" in info[511] and "date_trunc" in info[512]
    assert describe_and_fetch(server, "CommandGetSqlInfo", 504)["value"].to_pylist() == ['"']


def test_every_listed_type_can_be_named_in_sql(server):
    names = describe_and_fetch(server, "CommandGetXdbcTypeInfo")["type_name"].to_pylist()
    casts = ", ".join(f"cast(null as {name}) as c{at}" for at, name in enumerate(names))
    assert len(set(fetch(server, command("CommandStatementQuery", f"select {casts}")).schema.types)) == len(names) > 15
    assert describe_and_fetch(server, "CommandGetXdbcTypeInfo", 12)["type_name"].to_pylist() == ["VARCHAR"]


def test_catalogs_schemas_and_tables(server):
    assert describe_and_fetch(server, "CommandGetCatalogs").to_pydict() == {"catalog_name": ["datafusion"]}
    assert describe_and_fetch(server, "CommandGetDbSchemas", None, "p%")["db_schema_name"].to_pylist() == ["public"]
    assert describe_and_fetch(server, "CommandGetDbSchemas", "other").num_rows == 0
    assert describe_and_fetch(server, "CommandGetTableTypes").num_rows == 2
    assert describe_and_fetch(server, "CommandGetTables")["table_name"].to_pylist() == ["events"]
    [columns] = describe_and_fetch(server, "CommandGetTables", "datafusion", None, "events", None, 1)["table_schema"]
    digits = pa.ipc.read_schema(columns.as_buffer()).field("price").metadata
    assert digits == {b"ARROW:FLIGHT:SQL:PRECISION": b"12", b"ARROW:FLIGHT:SQL:SCALE": b"2"}


def test_there_are_no_keys(server):
    table = ["catalog_name", "db_schema_name", "table_name", "column_name"]
    primary = describe_and_fetch(server, "CommandGetPrimaryKeys", None, None, "events")
    assert (primary.num_rows, primary.column_names) == (0, [*table, "key_name", "key_sequence"])
    both = [f"{side}_{name}" for side in ["pk", "fk"] for name in table]
    for name in ["CommandGetExportedKeys", "CommandGetImportedKeys", "CommandGetCrossReference"]:
        keys = describe_and_fetch(server, name, None, None, "events")
        assert keys.column_names == [*both, "key_sequence", "fk_key_name", "pk_key_name", "update_rule", "delete_rule"]
        assert (keys.num_rows, keys.schema.field("update_rule")) == (0, pa.field("update_rule", pa.uint8(), False))


def test_transactions_are_refused(server):
    with pytest.raises(NotImplementedError, match="no transactions"):
        server.action("BeginTransaction", packed("ActionBeginTransactionRequest"))
    with pytest.raises(NotImplementedError, match="no transactions"):
        server.flight.get_flight_info(command("CommandStatementQuery", "select 1", b"id"))


def test_a_session_takes_the_catalog_that_jdbc_sets(server):
    assert server.action("SetSessionOptions", message(message("catalog", message("datafusion")))) == [b""]
    assert server.action("SetSessionOptions", message(message("catalog", message(None, 1)))) == [
        message(message("catalog", message(2)))
    ]
    assert server.action("CloseSession") == [message(1)]


def cancel(server, info):
    return parse(server.action("CancelFlightInfo", message(info.serialize()))[0])[1]


@pytest.mark.parametrize("running", [False, True])
def test_cancel(server, running):
    info = server.flight.get_flight_info(command("CommandStatementQuery", ENDLESS))
    if running:
        reader = server.flight.do_get(info.endpoints[0].ticket)
        assert reader.read_chunk().data.num_rows > 0
    assert cancel(server, info) == 1
    with pytest.raises(flight.FlightCancelledError, match="was cancelled"):
        for _ in reader if running else server.flight.do_get(info.endpoints[0].ticket):
            pass
    assert server.ended(ENDLESS)["state"] == "cancelled"
    with pytest.raises(KeyError, match="has ended"):
        cancel(server, info)
    assert cancel(server, server.flight.get_flight_info(command("CommandGetCatalogs"))) == 3


def test_the_oldest_unfetched_result_is_forgotten(server):
    """By the size of their values, long before by their number."""
    unbound = command("CommandPreparedStatementQuery", prepare(server, "select 1 where ? is not null")[0])
    handle = put(server, unbound, pa.record_batch({"x": ["x" * (15 << 20)]}))[1]
    descriptor = command("CommandPreparedStatementQuery", handle)
    infos = [server.flight.get_flight_info(descriptor) for _ in range(18)]
    assert len(infos[0].serialize()) < 1000
    with pytest.raises(KeyError, match="has expired"):
        server.flight.do_get(infos[0].endpoints[0].ticket)
    assert server.flight.do_get(infos[1].endpoints[0].ticket).read_all().num_rows == 1


def test_nonsense_is_refused(server):
    with pytest.raises(pa.ArrowInvalid, match="no prepared statement's handle"):
        server.flight.get_flight_info(command("CommandPreparedStatementQuery", b"\xff\xff"))
    with pytest.raises(pa.ArrowInvalid, match="a job in JSON"):
        server.flight.get_flight_info(flight.FlightDescriptor.for_path("events"))
    with pytest.raises(NotImplementedError, match="Substrait"):
        server.flight.get_flight_info(command("CommandStatementSubstraitPlan"))
    with pytest.raises(NotImplementedError, match="no action dance"):
        server.action("dance")


TEXT = pa.string()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("name", TEXT),
        ("arrow_cast(name, 'BinaryView')", pa.binary()),
        ("arrow_cast(name, 'Dictionary(Int32, Utf8)')", TEXT),
        ("""arrow_cast(name, 'RunEndEncoded("run_ends": non-null Int32, "values": Utf8)')""", TEXT),
        ("[[name]]", pa.list_(pa.list_(TEXT))),
        ("[arrow_cast(name, 'Dictionary(Int32, Utf8)')]", pa.list_(TEXT)),
        ("arrow_cast([name], 'ListView(Utf8View)')", pa.list_(TEXT)),
        ("arrow_cast([name], 'FixedSizeList(1, Utf8View)')", pa.list_(TEXT, 1)),
        ("{a: name, b: [name]}", pa.struct({"a": TEXT, "b": pa.list_(TEXT)})),
        ("map([name], [name])", pa.map_(TEXT, TEXT)),
    ],
)
def test_text_is_plain_at_any_depth(server, expression, expected):
    [column] = fetch(server, command("CommandStatementQuery", f"select {expression} from events where id = 7")).columns
    assert column.type == expected
    assert "name 000007" in str(column.to_pylist())


@pytest.fixture
def strict(server):
    """It refuses a message over 4 MB."""
    return flight.connect(server.url, generic_options=[("grpc.max_receive_message_length", 4_000_000)])


SKEWED = "arrow_cast(repeat('x', case when id between 500 and 511 then 1000000 else 1 end), 'Utf8View')"


@pytest.mark.parametrize(
    "shape",
    [
        "{}",
        "arrow_cast({}, 'Utf8')",
        "arrow_cast({}, 'LargeUtf8')",
        "arrow_cast({}, 'Dictionary(Int32, Utf8)')",
        "[{}]",
        "arrow_cast([{}], 'LargeList(Utf8)')",
        "arrow_cast([{}], 'FixedSizeList(1, Utf8)')",
        "named_struct('a', [[{}]])",
        "map([name], [{}])",
    ],
)
def test_skewed_rows_come_in_small_messages(server, strict, shape):
    sql = f"select id, {shape.format(SKEWED)} as x from events where id < 1000"
    table = fetch(server, command("CommandStatementQuery", sql), strict).sort_by("id")
    assert [row for row, value in enumerate(table["x"].to_pylist()) if len(str(value)) > 999] == list(range(500, 512))


def test_wide_rows_come_in_small_messages(server, strict, data):
    wide = pa.table({f"c{at}": ["text" * 5] * 2 for at in range(17_000)})
    write(wide, data / "wide.parquet")
    assert fetch(server, command("CommandStatementQuery", "select * from 'wide.parquet'"), strict).equals(wide)


def test_only_a_single_row_makes_a_large_message(server, strict):
    descriptor = command("CommandStatementQuery", "select repeat('x', 5000000) as x")
    assert len(fetch(server, descriptor)["x"][0].as_py()) == 5_000_000
    with pytest.raises(Exception, match="larger than max"):
        fetch(server, descriptor, strict)


def test_workers_are_listed_as_json(server):
    worker = json.loads(server.action("list-workers")[0])[0]
    assert set(worker) == {"node", "url", "condition", "problem"}
    assert set(worker["condition"]) == {"gpus", "scans", "totals"}
