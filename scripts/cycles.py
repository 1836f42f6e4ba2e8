"""Fails if modules of one folder import each other in a circle. With --graph, prints what each imports instead."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]
Imports = dict[Module, dict[Module, str]]

COMMENT_OR_LITERAL = re.compile(r'//[^\n]*|/\*.*?\*/|r(#+)".*?"\1|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^\\"])*"', re.DOTALL)
USE = re.compile(r"\buse\s+([^;]+);")
PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def expand(tree: str) -> Iterator[tuple[Module, str]]:
    """Each path of a `use`, with the name that it binds: `a::{b, c as d}` gives (a, b) as b, and (a, c) as d."""
    open_groups: list[Module] = [()]
    for item, end in re.findall(r"([^{},]*)([{},])", tree + ","):
        spelled, _, alias = item.partition(" as ")
        path = open_groups[-1] + tuple(word for word in re.findall(r"\w+|\*", spelled) if word != "self")
        if end == "{":
            open_groups.append(path)
        elif item.strip():
            yield path, alias.strip() or path[-1]
        if end == "}":
            open_groups.pop()


class Crate:
    """The modules under one `src` folder, and the paths that each of them names."""

    def __init__(self, root: Path) -> None:
        self.files: dict[Module, Path] = {}
        for file in sorted(root.rglob("*.rs")):
            parts = file.relative_to(root).with_suffix("").parts
            self.files[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file
        self.paths: dict[Module, set[Module]] = defaultdict(set)
        self.bound: dict[Module, Module] = {}
        for module, file in self.files.items():
            code = COMMENT_OR_LITERAL.sub("", file.read_text()).partition("\nmod tests {")[0]
            for path, name in (found for tree in USE.findall(code) for found in expand(tree)):
                if target := self.absolute(module, path):
                    self.paths[module].add(target)
                    self.bound[(*module, name)] = target
            for spelled in PATH.findall(USE.sub("", code)):
                self.paths[module].add(self.absolute(module, tuple(spelled.split("::"))))

    def absolute(self, module: Module, path: Module) -> Module:
        """The path from the crate's root, or nothing if it leads into another crate."""
        if path[0] == "crate":
            return path[1:]
        ups = path.count("super")
        if ups or (*module, path[0]) in self.files:
            return module[: len(module) - ups] + path[ups:]
        return ()

    def home(self, path: Module) -> Module:
        """The module that defines an item, found by following re-exports."""
        depth = max(n for n in range(len(path) + 1) if path[:n] in self.files)
        origin = self.bound.get(path[: depth + 1]) if depth < len(path) else None
        return self.home(origin + path[depth + 1 :]) if origin else path[:depth]

    def imports(self) -> Imports:
        """For each module, the modules beside it that it uses, each with one example."""
        graph: Imports = defaultdict(dict)
        for module, paths in self.paths.items():
            for path in sorted(paths):
                target = self.home(path)
                fork = next((n + 1 for n, (a, b) in enumerate(zip(module, target, strict=False)) if a != b), None)
                if fork:
                    graph[module[:fork]].setdefault(target[:fork], f"{self.files[module]} uses {'::'.join(path)}")
        return graph


def cycles(graph: Imports) -> Iterator[list[str]]:
    """The imports of one circle after another. Each circle is cut before the next is looked for."""
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            yield [graph[user][used] for user, used in zip(circle, circle[1:], strict=False)]
            del graph[circle[0]][circle[1]]


def main() -> int:
    roots = [Path(argument) for argument in sys.argv[1:] if argument != "--graph"]
    if not roots or not all((root / "lib.rs").exists() or (root / "main.rs").exists() for root in roots):
        sys.exit("usage: cycles.py [--graph] FOLDER..., where each folder has a crate's lib.rs or main.rs")
    found = 0
    for root in roots:
        graph = Crate(root).imports()
        if "--graph" in sys.argv:
            for user, used in sorted(graph.items()):
                print(f"{root}/{'/'.join(user)}:", *sorted(module[-1] for module in used))
            continue
        for circle in cycles(graph):
            print("These imports run in a circle:", *circle, sep="\n  ")
            found += 1
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
