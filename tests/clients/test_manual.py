"""Runs the manual's examples for clients."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from rig import PROGRAMS, ROOT

URL = "grpc://127.0.0.1:50051"
JDBC_VERSION = "19.0.0"


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


def run_python(page, server):
    names = {}
    for block in blocks(page, "python"):
        exec(block.replace(URL, server.url), names)
    return names


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def test_python(server):
    names = run_python("clients.md", server)
    assert names["rows"] == [(42, "buy")]
    assert names["chosen"].sort_by("id")["id"].to_pylist() == [3, 5, 8]
    assert names["counts"].to_dict("list") == {"kind": ["buy", "click", "view"], "n": [15_000] * 3}
    assert sorted(names["buys"]["id"]) == list(range(2, 60_000, 4))
    assert sorted(names["views"]["id"].to_pylist()) == list(range(1, 60_000, 4))
    assert names["batch"]["id"].to_pylist() == [40_000, 7, 40_000]


def test_jobs(server):
    counts = [server.job(**json.loads(block)).num_rows for block in blocks("jobs.md", "json")]
    assert counts == [100, 3, 150, 3, 3000]
    names = run_python("jobs.md", server)
    assert names["table"]["id"].to_pylist() == names["same"]["id"].to_pylist() == [40_000, 7, 40_000]


@pytest.mark.parametrize(("language", "file"), [("java", "Lookup.java"), ("rust", "lookup.rs")])
def test_excerpts_are_from_the_examples(language, file):
    example = [line.strip() for line in (ROOT / "examples" / file).read_text().splitlines()]
    for block in blocks("clients.md", language):
        assert "\n".join(line.strip() for line in block.splitlines()) in "\n".join(example)


def test_rust(server):
    lines = output(PROGRAMS / "examples/lookup", server.url.replace("grpc:", "http:"))
    assert "| 42 | buy  |" in lines


@pytest.fixture
def java():
    name = "flight-sql-jdbc-driver"
    from_maven = Path.home() / f".m2/repository/org/apache/arrow/{name}/{JDBC_VERSION}/{name}-{JDBC_VERSION}.jar"
    jar = os.environ.get("PAGESCAN_JDBC_JAR")
    if not jar and not from_maven.exists():
        fetch = f"mvn dependency:get -Dtransitive=false -Dartifact=org.apache.arrow:{name}:{JDBC_VERSION}"
        pytest.skip(f"no JDBC driver: set PAGESCAN_JDBC_JAR, or run `{fetch}`")
    return ["java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-cp", jar or from_maven]


def test_jdbc(server, java):
    address = server.url.removeprefix("grpc://")
    assert output(*java, ROOT / "examples/Lookup.java", address) == ["42 buy"]
    output(*java, Path(__file__).with_name("JdbcChecks.java"), address)
