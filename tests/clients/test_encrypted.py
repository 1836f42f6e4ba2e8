"""Files that pyarrow encrypts, compared with the rows that went into them."""

import base64
import json
import os
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
import pytest
from adbc_driver_flightsql import dbapi
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from deltalake import DeltaTable, write_deltalake
from deltalake.transaction import AddAction
from rig import PROGRAMS, ROOT, serving

KEY = bytes(range(32))
MASTERS = {"kf": bytes([1] * 16), "kc": bytes([2] * 32)}
KEYS = f"footer = '{KEY.hex()}'\n[ids]\n" + "".join(f"{name} = '{key.hex()}'\n" for name, key in MASTERS.items())
ROWS = pa.table(
    {
        "id": range(5000),
        "name": [None if i % 7 == 0 else f"name {i % 40}" for i in range(5000)],
        "flag": [i % 3 == 0 for i in range(5000)],
        "items": [list(range(i % 4)) for i in range(5000)],
    }
)


class LocalKms(pe.KmsClient):
    def __init__(self, _config):
        super().__init__()

    def wrap_key(self, key, master):
        nonce = os.urandom(12)
        return base64.b64encode(nonce + AESGCM(MASTERS[master]).encrypt(nonce, key, master.encode()))


def wrapped(path=None, **options):
    if not options.get("uniform_encryption"):
        options["column_keys"] = {"kc": ["name"]}
    config = pe.EncryptionConfiguration(footer_key="kf", **options)
    return pe.CryptoFactory(LocalKms).file_encryption_properties(pe.KmsConnectionConfig(), config, path and str(path))


def write(path, encryption, rows=ROWS, **layout):
    path.parent.mkdir(exist_ok=True)
    layout = {"row_group_size": 3000, "max_rows_per_page": 500, "write_page_checksum": True, **layout}
    pq.write_table(rows, path, encryption_properties=encryption, **layout)


def run(folder, *arguments, keys=KEYS):
    (folder / "keys.toml").write_text(keys)
    command = [PROGRAMS / "pagescan", *arguments, "--key-file", "keys.toml"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, timeout=120)


def query(folder, sql="select * from 't/' order by id", keys=KEYS):
    done = run(folder, "query", "--device", "cpu", "--format", "jsonl", sql, keys=keys)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def error(folder, sql="select * from 't/'", keys=KEYS):
    done = run(folder, "query", "--device", "cpu", sql, keys=keys)
    assert done.returncode != 0 and not done.stdout
    return done.stderr


@pytest.mark.parametrize("plaintext_footer", [False, True])
@pytest.mark.parametrize("layout", [{}, {"write_page_index": True, "data_page_version": "2.0", "compression": "zstd"}])
def test_one_key(tmp_path, plaintext_footer, layout):
    options = {"aad_prefix": b"sales", "store_aad_prefix": False, "plaintext_footer": plaintext_footer}
    write(tmp_path / "t/a.parquet", pe.create_encryption_properties(KEY, **options), **layout)
    assert query(tmp_path, keys=KEYS + "[aad_prefixes]\n'*' = 'sales'") == ROWS.to_pylist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"double_wrapping": False, "data_key_length_bits": 256},
        {"plaintext_footer": True},
        {"uniform_encryption": True},
    ],
)
def test_wrapped_keys(tmp_path, options):
    write(tmp_path / "t/a.parquet", wrapped(**options), write_page_index=True)
    assert query(tmp_path) == ROWS.to_pylist()


def test_empty_and_plain_files_in_one_table(tmp_path):
    write(tmp_path / "t/a.parquet", wrapped(), ROWS.slice(0, 0))
    write(tmp_path / "t/b.parquet", wrapped(), ROWS.slice(0, 1))
    write(tmp_path / "t/c.parquet", None, ROWS.slice(1))
    assert query(tmp_path) == ROWS.to_pylist()


def test_an_encrypted_checkpoint_is_refused(tmp_path):
    write_deltalake(tmp_path / "t", ROWS)
    DeltaTable(tmp_path / "t").create_checkpoint()
    [checkpoint] = tmp_path.glob("t/_delta_log/*.parquet")
    write(checkpoint, pe.create_encryption_properties(KEY), pq.read_table(checkpoint))
    assert "checkpoints and delete files cannot be encrypted" in error(tmp_path)


def test_a_missing_or_wrong_master_key(tmp_path):
    write(tmp_path / "t/a.parquet", wrapped())
    for keys, cause in [(KEYS.replace("kc", "other"), "needs"), (KEYS.replace("0202", "0303"), "does not unwrap")]:
        assert query(tmp_path, "select sum(id) as n from 't/'", keys) == [{"n": sum(range(5000))}]
        message = error(tmp_path, "select name from 't/'", keys)
        assert all(part in message for part in ["a.parquet, column name", 'master key "kc"', "--key-file", cause])


def test_key_material_beside_the_file(tmp_path):
    path = tmp_path / "t/a.parquet"
    path.parent.mkdir()
    write(path, wrapped(path, internal_key_material=False))
    assert query(tmp_path) == ROWS.to_pylist()
    (tmp_path / "t/_KEY_MATERIAL_FOR_a.parquet.json").unlink()
    assert "_KEY_MATERIAL_FOR_a.parquet.json, which is missing" in error(tmp_path)


def test_counter_mode_must_be_allowed(tmp_path):
    write(tmp_path / "t/a.parquet", pe.create_encryption_properties(KEY, encryption_algorithm="AES_GCM_CTR_V1"))
    assert "AES_GCM_CTR_V1" in error(tmp_path)
    assert query(tmp_path, keys="allow_ctr = true\n" + KEYS) == ROWS.to_pylist()


def test_keys_of_192_bits_are_refused(tmp_path):
    write(tmp_path / "t/a.parquet", wrapped(data_key_length_bits=192))
    assert "has 192 bits" in error(tmp_path)


def test_inspect_and_read_pages(tmp_path):
    write(tmp_path / "t/a.parquet", wrapped(), write_page_index=True)
    assert re.search(r"name: .*, encrypted, .*page index", run(tmp_path, "inspect", "t/a.parquet").stdout)
    page = ["t/a.parquet", "--column", "name", "--row-group", "1", "--pages", "2", "--format", "jsonl"]
    lines = run(tmp_path, "read-pages", "--device", "cpu", *page).stdout.splitlines()
    assert [json.loads(line) for line in lines] == ROWS.select(["name"]).slice(4000, 500).to_pylist()


def test_a_server_reads_a_delta_table_of_encrypted_files(tmp_path):
    table, added = DeltaTable.create(tmp_path / "t", ROWS.schema), []
    for name, rows in [("a.parquet", ROWS.slice(0, 2000)), ("b.parquet", ROWS.slice(2000))]:
        write(tmp_path / "t" / name, wrapped(), rows)
        size = (tmp_path / "t" / name).stat().st_size
        added.append(AddAction(name, size, {}, 0, True, json.dumps({"numRecords": len(rows)})))
    table.create_write_transaction(added, "append", ROWS.schema)
    (tmp_path / "keys.toml").write_text(KEYS)
    with (
        serving(tmp_path, "--workers", "2", "--key-file", tmp_path / "keys.toml") as server,
        dbapi.connect(server.url, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute("select * from 't/' order by id")
        assert cursor.fetch_arrow_table().to_pylist() == ROWS.to_pylist()


def test_a_server_refuses_a_key_file_that_anyone_can_change(tmp_path):
    (tmp_path / "keys.toml").touch()
    (tmp_path / "keys.toml").chmod(0o666)
    done = run(tmp_path, "serve", "--listen", "127.0.0.1:0", "--data-dir", ".", "--device", "cpu")
    assert "every user of this machine can change keys.toml" in done.stderr


def test_the_manuals_examples(tmp_path):
    page = (ROOT / "docs/encryption.md").read_text()
    [example, every_entry] = re.findall(r"^```(?:sh|toml)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    path = os.pathsep.join([str(PROGRAMS), os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.check_output(["sh", "-ec", example], cwd=tmp_path, env={**os.environ, "PATH": path}, text=True)
    assert "600" in done
    assert query(tmp_path, "select 1 as one", every_entry) == [{"one": 1}]
