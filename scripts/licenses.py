"""Prints the licences and notices of the crates in the program and the module, which must go with any copy of it."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

NAMES = ("LICEN", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--features", "pagescan-python/etcd"], text=True)


def main() -> None:
    tree = cargo("tree", "--package", "pagescan-python", "--edges", "normal", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates_by_text: dict[str, list[str]] = defaultdict(list)
    for crate in json.loads(cargo("metadata", "--format-version", "1"))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            # Some carry a C library, with its own licence, in a folder.
            found = Path(crate["manifest_path"]).parent.rglob("*")
            files = sorted(file for file in found if file.name.upper().startswith(NAMES) and file.is_file())
            texts = [file.read_text(errors="replace") for file in files]
            for text in dict.fromkeys(texts or [f"See {crate['repository']}"]):
                crates_by_text[text].append(f"{crate['name']} {crate['version']} ({crate['license']})")
    print("pagescan contains these crates. Where one offers a choice of licences, the text of each is here.")
    for text, crates in crates_by_text.items():
        print("=" * 80, ", ".join(crates), "", text, sep="\n")


if __name__ == "__main__":
    main()
