"""Shuffled batches for training."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pagescan
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SMALL = {"columns": ["id", "embedding"], "format": "numpy", "block_rows": 3000, "window_rows": 15_000}


def ids(loader):
    return np.concatenate([batch["id"] for batch in loader]).tolist()


def test_an_epoch_has_each_row_once_and_well_mixed(db):
    loader = pagescan.Loader(db, "events/", 512, **SMALL)
    batches = list(loader)
    assert [len(batch["id"]) for batch in batches] == [512] * 117 + [96] and len(loader) == 118
    assert sorted(ids(batches)) == list(range(60_000))
    assert all(
        (batch["embedding"] == batch["id"][:, None]).all() and batch["embedding"].shape[1] == 4 for batch in batches
    )
    assert len(set(batches[0]["id"] // 3000)) >= 5


def test_a_seed_and_an_epoch_decide_the_order(here, there):
    first, second = (pagescan.Loader(db, "events/", 100, seed=7, format="arrow") for db in (here, there))
    epochs = [ids(first), ids(first)]
    second.set_epoch(1)
    assert ids(second) == epochs[1] != epochs[0] != ids(pagescan.Loader(here, "events/", 100, seed=8, format="arrow"))
    assert ids(pagescan.Loader(here, "events/", 100, shuffle=False, **SMALL)) == list(range(60_000))


@pytest.mark.parametrize(("drop_last", "rows"), [(False, 8571), (True, 8000)])
def test_ranks_get_as_many_rows_and_none_twice(here, drop_last, rows):
    loaders = [
        pagescan.Loader(here, "events/", 1000, rank=rank, world_size=7, drop_last=drop_last, **SMALL)
        for rank in range(7)
    ]
    shares = list(map(ids, loaders))
    assert list(map(len, shares)) == [rows] * 7 and len(set().union(*shares)) == 7 * rows
    assert len(loaders[0]) == len(list(loaders[0]))


def test_a_page_is_read_about_once(here, monkeypatch):
    loader, results, job = pagescan.Loader(here, "events/", 64, **SMALL | {"columns": ["id"]}), [], here._job
    monkeypatch.setattr(here, "_job", lambda *given, **more: results.append(job(*given, **more)) or results[-1])
    assert len(ids(loader)) == 60_000
    assert 60 <= sum(result.stats["pages_read"] for result in results) <= 64


def test_what_makes_no_tensor_is_named(tmp_path):
    pq.write_table(pa.table({"text": ["a", "b"], "gaps": [1, None], "ragged": [[1], [1, 2]]}), tmp_path / "a.parquet")
    with pagescan.connect(data_dir=tmp_path, device="cpu") as db:
        for options, named in [
            ({"columns": ["text"]}, "column text is string"),
            ({"columns": ["gaps"]}, "gaps has nulls"),
            ({"columns": ["ragged"]}, "ragged differ in length"),
            ({"rank": 1}, "rank must be"),
            ({"format": "jax"}, "format must be"),
        ]:
            with pytest.raises(pagescan.Error, match=named):
                list(pagescan.Loader(db, "a.parquet", 2, **{"format": "numpy"} | options))
        loader = pagescan.Loader(db, "*.parquet", 2, format="arrow")
        (tmp_path / "a.parquet").rename(tmp_path / "b.parquet")
        with pytest.raises(pagescan.Error, match="files have changed"):
            list(loader)


def test_a_window_is_sized_by_all_rows(tmp_path):
    blobs = [np.random.default_rng(at).bytes(10_000) if at % 250 > 64 else None for at in range(1000)]
    pq.write_table(pa.table({"blob": blobs}), tmp_path / "a.parquet")
    with pagescan.connect(data_dir=tmp_path, device="cpu") as db:
        assert 20_000 < pagescan.Loader(db, "a.parquet", 2, format="arrow")._window_rows < 40_000


def test_the_example_learns(tmp_path):
    pytest.importorskip("torch")
    example = Path(__file__).parents[2] / "examples/train.py"
    output = subprocess.run(
        [sys.executable, example], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert float(output.split()[-1]) < 0.01
