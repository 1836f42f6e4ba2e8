import pytest
from adbc_driver_flightsql import dbapi
from rig import CREATE_EVENTS, FILE_ROWS, FILES, events, serving, write


@pytest.fixture(scope="session")
def truth():
    return events()


@pytest.fixture(scope="session")
def data(tmp_path_factory, truth):
    folder = tmp_path_factory.mktemp("data")
    for part in range(FILES):
        write(truth.slice(part * FILE_ROWS, FILE_ROWS), folder / f"events/part-{part}.parquet")
    write(truth.slice(0, FILE_ROWS), folder / "unindexed.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def server(data):
    with serving(data, "--workers", "2") as server:
        with dbapi.connect(server.url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(CREATE_EVENTS)
        yield server


@pytest.fixture
def connection(server):
    with dbapi.connect(server.url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def cursor(connection):
    with connection.cursor() as cursor:
        yield cursor
