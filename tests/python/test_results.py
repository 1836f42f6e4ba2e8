"""How rows reach other libraries, and a notebook."""

import gc

import duckdb
import pagescan
import polars as pl
import pyarrow as pa
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

ALL = "select * from 'events/' order by id"
ENDLESS = "select value from generate_series(1, 1000000000000000)"


def test_each_library_takes_a_result_and_takes_it_again(db, truth):
    result = db.sql(ALL)
    assert duckdb.sql("select sum(id), count(kind) from result").fetchall() == [(sum(range(60_000)), 45_000)]
    assert pl.DataFrame(result)["id"].to_list() == truth["id"].to_pylist()
    assert pa.table(result).to_pylist() == truth.to_pylist()
    assert result.to_pandas()["score"].tolist() == result.to_polars()["score"].to_list() == truth["score"].to_pylist()


def test_numbers_are_not_copied(here):
    result = here.sql("select id from 'events/' where id < 100")
    address = result.to_arrow()["id"].chunk(0).buffers()[1].address
    assert result.to_polars()["id"].to_numpy(allow_copy=False).ctypes.data == address
    frame = result.to_pandas()
    frame.loc[0, "id"] = -1
    assert min(result.to_arrow()["id"].to_pylist()) == 0


def test_pandas_gets_every_digit(here):
    big = 2**60 + 1
    frame = here.sql(
        f"select v, cast(v as bigint unsigned) u, [v, null] l from (values ({big}), (null)) t(v)"
    ).to_pandas()
    assert (frame["v"][0], frame["u"][0], frame["l"][0], frame["v"].isna()[1]) == (big, big, [big, None], True)


def test_a_stream_that_fails_does_not_look_whole(db):
    with pytest.raises(Exception, match="by zero"):
        pa.table(db.sql("select 1 / (value - 900000) from range(1000000)"))


def test_a_result_streams(db):
    assert len(pa.RecordBatchReader.from_stream(db.sql(ENDLESS)).read_next_batch()) > 0


def test_results_that_nobody_reads_do_not_hold_up_others(db):
    results = [db.sql(f"{ENDLESS} where value > {at}") for at in range(80)]
    assert [next(results[at].batches())[0][0].as_py() > at for at in (0, 79)] == [True, True]


def test_results_that_have_been_read_stop_no_other(here):
    here.sql("create table t as select * from range(100)")
    waiting = here.sql("select * from t")
    here.sql("delete from t")
    for _ in range(20):
        here.sql("select 1").to_arrow()
    assert len(waiting.to_arrow()) == 100


def test_what_a_library_cannot_hold(here):
    assert "…" in repr(here.sql("select [date '9999-12-31' + 1]"))
    with pytest.raises(pagescan.Error, match="column wide"):
        here.sql("select 1.5::decimal(50, 2) as wide").to_polars()


def test_rows_outlive_their_connection(data):
    with pagescan.connect(data_dir=data, device="cpu") as db:
        kept, running, unread = db.sql(ALL), db.sql(ENDLESS).batches(), db.sql(ENDLESS)
        table, first = kept.to_arrow(), next(running)
    for call in (lambda: list(running), unread.to_arrow, lambda: db.sql("select 1"), lambda: db.take("events/", [1])):
        with pytest.raises(pagescan.Error, match="closed"):
            call()
    db.close()
    db = kept = None
    gc.collect()
    assert (table["kind"][2].as_py(), first[0][0].as_py()) == ("buy", 1)


def test_showing_a_result_loses_no_row(db):
    result = db.sql("select id, '<b>' || chr(27) as \"<i>\", date '9999-12-31' + 1 as far from 'events/' order by id")
    text, page = repr(result), result._repr_html_()
    assert text.splitlines()[2].split()[:2] == ["0", r"<b>\x1b"] and text.endswith("(the first 10 rows)")
    assert "<td>&lt;b&gt;" in page and "<th>&lt;i&gt;</th>" in page and page.count("<tr>") == 12
    assert result.to_arrow()["id"].to_pylist() == list(range(60_000))


def test_a_notebook_shows_progress_and_clears_it(db):
    shell = InteractiveShell.instance()
    shell.kernel = object()
    try:
        with capture_output() as captured:
            for _ in db.sql(ENDLESS).batches():
                if captured.outputs:
                    break
    finally:
        del shell.kernel
    shown = [output.data["text/html"] for output in captured.outputs]
    assert shown[0].startswith("<progress") and shown[-1] == ""
