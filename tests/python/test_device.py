"""Results on the GPU. All but the first need one, and PyTorch."""

import gc
import subprocess
import sys
import time

import numpy as np
import pagescan
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 60_000


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch


@pytest.fixture
def gpu(torch, data):
    with pagescan.connect(data_dir=data) as connection:
        yield connection


def joined(torch, result, column=0, from_host=False):
    batches = list(result.device_batches())
    assert {batch.from_host for batch in batches} == {from_host}
    return torch.cat([torch.from_dlpack(batch[column]) for batch in batches])


def test_without_a_gpu_the_error_says_so_and_no_row_is_lost(here):
    result = here.sql("select id from 'events/'")
    with pytest.raises(pagescan.Error, match="cannot stay on a GPU: device is cpu"):
        list(result.device_batches())
    here.release_gpu_memory()
    assert len(result.to_arrow()) == ROWS


def test_each_kind_of_request_stays_on_the_gpu(torch, gpu):
    for result, expected in [
        (gpu.sql("select id from 'events/' where kind = ?", ["buy"]), range(2, ROWS, 4)),
        (gpu.sql("select id from 'events/' limit 7"), range(7)),
        (gpu.sql("select id * 2 from 'events/' order by id desc limit 3"), [119_998, 119_996, 119_994]),
        (gpu.sql("select count(*) from 'events/' group by kind"), [15_000] * 4),
        (gpu.read_pages("events/0.parquet", "id", 0, [1, 3]), [*range(1000, 2000), *range(3000, 4000)]),
        (gpu.take("events/", [7, 9000, 50_000], ["id"]), [7, 9000, 50_000]),
    ]:
        tensor = joined(torch, result)
        assert tensor.is_cuda and tensor.tolist() == list(expected)
        assert result.stats["pages_decoded_cpu"] == 0


def test_other_rows_are_copied_there(torch, gpu, there):
    kept = gpu.sql("select id from 'events/' where id < 3")
    kept.to_arrow()
    for result, expected in [
        (gpu.sql("select row_number() over (order by id) from 'events/' where id < 3"), [1, 2, 3]),
        (gpu.take("events/", [9000, 7], ["id"]), [9000, 7]),
        (there.sql("select id from 'events/' order by id"), list(range(ROWS))),
        (kept, [0, 1, 2]),
    ]:
        assert joined(torch, result, from_host=True).tolist() == expected


def test_a_statement_that_changes_rows_runs_once(torch, gpu):
    gpu.sql("create table t (x int)")
    assert joined(torch, gpu.sql("insert into t values (1), (2)"), from_host=True).tolist() == [2]
    assert len(gpu.sql("select * from t").to_arrow()) == 2


def test_embeddings_are_a_matrix(torch, gpu):
    tensor = joined(torch, gpu.sql("select id, embedding from 'events/' where id >= 100"), "embedding")
    assert tensor.dtype == torch.float32 and tensor.equal(torch.arange(100, ROWS).cuda()[:, None].expand(-1, 4).float())


def test_a_tensor_type_and_an_empty_result(torch, tmp_path):
    images = np.arange(24, dtype="float32").reshape(4, 2, 3)
    pq.write_table(pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)}), tmp_path / "a.parquet")
    with pagescan.connect(data_dir=tmp_path, gpus=[0]) as db:
        assert joined(torch, db.sql("select * from 'a.parquet'"), "image").tolist() == images.reshape(4, 6).tolist()
        assert len(joined(torch, db.sql("select 1 from 'a.parquet' where false"), from_host=True)) == 0


def test_cupy_and_both_versions_of_dlpack_see_the_same_memory(torch, gpu):
    cupy, column = pytest.importorskip("cupy"), next(gpu.sql("select score from 'events/'").device_batches())["score"]
    addresses = {torch.from_dlpack(column.__dlpack__(max_version=version)).data_ptr() for version in (None, (1, 1))}
    assert addresses == {cupy.from_dlpack(column).data.ptr}


def test_what_makes_no_tensor_is_named(torch, tmp_path):
    pq.write_table(pa.table({"text": ["a", "b"], "gaps": [1, None], "ragged": [[1], [1, 2]]}), tmp_path / "a.parquet")
    with pagescan.connect(data_dir=tmp_path) as db:
        (batch,) = db.sql("select * from 'a.parquet'").device_batches()
    assert (len(batch), batch["gaps"].null_count, batch[-1].type.value_type) == (2, 1, pa.int64())
    for name, named in [
        ("text", "text has values of type"),
        ("gaps", "has nulls"),
        ("ragged", "differ in"),
        ("x", "'x'"),
    ]:
        with pytest.raises(pagescan.Error, match=named):
            torch.from_dlpack(batch[name])


def test_cudf_gets_the_same_values(gpu):
    pytest.importorskip("cudf")
    for sql in [
        "select id, kind, score, id % 2 = 0 as even, id::decimal(12, 2) as price from 'events/' order by id",
        "select id, kind, embedding from 'events/'",
        "select {a: id, b: [kind]} as pair, timestamptz '2026-01-01 10:00:00+02' as at from 'events/' where id < 5",
        "select * from 'events/' where id < 0",
    ]:
        frame = gpu.sql(sql).to_cudf()
        assert frame.to_arrow(preserve_index=False).to_pylist() == gpu.sql(sql).to_arrow().to_pylist()


def test_memory_is_not_reused_while_a_stream_still_reads_it(torch, gpu):
    sql, stream = "select id from 'events/' where id >= {} and id < {}", torch.cuda.Stream()
    for _ in range(3):
        (batch,) = gpu.sql(sql.format(0, 5000)).device_batches()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(400_000_000)
            total = torch.from_dlpack(batch["id"]).sum()
        del batch
        others = [list(gpu.sql(sql.format(5000, 10_000)).device_batches()) for _ in range(5)]
        stream.synchronize()
        assert int(total) == sum(range(5000)) and len(others) == 5


def test_memory_goes_back(torch, data):
    def taken():
        return before - torch.cuda.mem_get_info()[0]

    with pagescan.connect(data_dir=data, gpu_cache=0) as db:
        tensor = joined(torch, db.sql("select id from 'events/'"))
        db.release_gpu_memory()
        before = torch.cuda.mem_get_info()[0]
        held = torch.from_dlpack(next(db.sql("select id from 'events/'").device_batches())[0])
        assert taken() > 64 << 20
        time.sleep(3)
        assert taken() < 16 << 20
    del db
    gc.collect()
    assert held.equal(tensor[: len(held)])


def test_it_works_in_what_pytorch_has_left(torch, gpu):
    joined(torch, gpu.sql("select id from 'events/'"))
    gpu.release_gpu_memory()
    most = torch.empty(torch.cuda.mem_get_info()[0] - (1500 << 20), dtype=torch.uint8, device="cuda")
    try:
        assert int(joined(torch, gpu.sql("select id from 'events/'")).sum()) == sum(range(ROWS))
    finally:
        del most
        torch.cuda.empty_cache()


def test_the_loader_gives_the_hosts_batches_without_the_host(torch, tmp_path, monkeypatch):
    ids = np.arange(ROWS)
    pairs = pa.FixedSizeListArray.from_arrays(np.arange(2 * ROWS) % 3 == 0, 2)
    table = pa.table({"id": ids.astype("uint32"), "flag": ids % 3 == 0, "pairs": pairs, "x": ids.astype("float16")})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7000)
    with pagescan.connect(data_dir=tmp_path) as db:
        options = {"seed": 3, "block_rows": 3001, "window_rows": 15_000}
        expected = list(pagescan.Loader(db, "a.parquet", 512, format="numpy", **options))
        loader, windows = pagescan.Loader(db, "a.parquet", 512, **options), []
        make = loader._format.device_window
        monkeypatch.setattr(loader._format, "device_window", lambda *given: windows.extend(given[0]) or make(*given))
        for batch, same in zip(loader, expected, strict=True):
            assert all(batch[name].is_cuda and np.array_equal(batch[name].cpu().numpy(), same[name]) for name in same)
        assert {batch.from_host for batch in windows} == {False}


def test_the_interpreter_ends_while_it_holds_tensors(torch, data):
    code = """import pagescan, sys, torch
batches = pagescan.connect(data_dir=sys.argv[1]).sql("select id from 'events/'").device_batches()
tensor = torch.from_dlpack(next(batches)[0])
print(int(tensor[1]))"""
    assert subprocess.run([sys.executable, "-c", code, data], check=True, stdout=subprocess.PIPE).stdout == b"1\n"
