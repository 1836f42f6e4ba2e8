"""`scripts/cycles.py` finds a circle of imports wherever it lies, and passes a crate without one."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "cycles.py"

# Imports run one way: api, then scan, then storage. Within scan, run uses plan.
CLEAN = {
    "lib.rs": "mod api;\nmod scan;\nmod storage;\npub use api::Service;",
    "api.rs": "use crate::{scan::run::Run, storage::Store};\npub struct Service;",
    "scan/mod.rs": "pub mod plan;\npub mod run;",
    "scan/plan.rs": "use crate::storage::Store;\npub struct Plan;",
    "scan/run.rs": "use super::plan::Plan;\npub struct Run;",
    "storage.rs": "use std::fs::File;\npub struct Store;",
}


def check(file: str, line: str) -> tuple[int, set[str], str]:
    """Runs the script on the clean crate with a line added. Gives its status, the files named, and its errors."""
    with tempfile.TemporaryDirectory() as folder:
        for name, code in {**CLEAN, file: f"{line}\n{CLEAN[file]}"}.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(code)
        done = subprocess.run([sys.executable, SCRIPT, "."], cwd=folder, capture_output=True, text=True)
    return done.returncode, {word for word in done.stdout.split() if word.endswith(".rs")}, done.stderr


class Cycles(unittest.TestCase):
    def test_a_clean_crate_passes(self) -> None:
        self.assertEqual(check("storage.rs", ""), (0, set(), ""))

    def test_comments_and_strings_are_not_imports(self) -> None:
        line = '// use crate::api::Service;\nconst NAME: &str = "crate::api::Service";'
        self.assertEqual(check("storage.rs", line), (0, set(), ""))

    def test_a_direct_circle(self) -> None:
        self.assertEqual(check("storage.rs", "use crate::scan::plan::Plan;"), (1, {"storage.rs", "scan/plan.rs"}, ""))

    def test_a_circle_through_a_path_outside_a_use(self) -> None:
        line = "fn serve(_: crate::api::Service) {}"
        self.assertEqual(check("scan/run.rs", line), (1, {"scan/run.rs", "api.rs"}, ""))

    def test_a_circle_through_a_re_export(self) -> None:
        self.assertEqual(check("scan/run.rs", "use crate::Service;"), (1, {"scan/run.rs", "api.rs"}, ""))

    def test_a_circle_within_a_subfolder(self) -> None:
        self.assertEqual(check("scan/plan.rs", "use super::run::Run;"), (1, {"scan/plan.rs", "scan/run.rs"}, ""))
