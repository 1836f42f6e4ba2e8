"""Random queries, each with one right answer: a LIMIT or a window always comes with an order that leaves no ties."""

from dataclasses import dataclass
from itertools import count
from random import Random

from .expressions import COMPARISONS, Expressions, Scope, Value
from .tables import COLUMNS, ROWS, Kind

JOINS = ["join", "join", "left join", "left join", "right join", "full join"]
SET_OPERATIONS = ["union", "union all", "intersect", "intersect all", "except", "except all"]


@dataclass(frozen=True)
class Query:
    sql: str
    ordered: bool


@dataclass(frozen=True)
class Source:
    sql: str
    scope: Scope


def generate(seed: int) -> Query:
    return Queries(Random(seed)).statement()


def _names(kinds: list[Kind]) -> list[str]:
    return [f"c{at}" for at in range(len(kinds))]


def _items(values: list[str]) -> str:
    return ", ".join(f"{value} as c{at}" for at, value in enumerate(values))


class Queries(Expressions):
    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.aliases = (f"t{number}" for number in count())

    def statement(self) -> Query:
        kinds, depth = self.kinds(), self.random.choice([1, 1, 2])
        sql = self.query(kinds, depth)
        if self.chance(0.7):
            return Query(sql, ordered=False)
        order, limit = self.order(kinds), self.word("", self.limit())
        if self.chance(0.6):
            return Query(f"{sql}{order}{limit}", ordered=True)
        columns = [Value(name, kind) for name, kind in zip(_names(kinds), kinds, strict=True)]
        outer = f"select * from w{self.where(columns, 0)}{limit}"
        return Query(f"with w as ({sql}{order}) {outer}", ordered=True)

    def kinds(self) -> list[Kind]:
        return self.random.choices([Kind.INTEGER, Kind.INTEGER, *Kind], k=self.random.randint(1, 3))

    def order(self, kinds: list[Kind]) -> str:
        return " order by " + ", ".join(map(self.sort_key, self.random.sample(_names(kinds), len(kinds))))

    def limit(self) -> str:
        return f" limit {self.word('1', '3', '10')}{self.word('', '', ' offset 2')}"

    def query(self, kinds: list[Kind], depth: int) -> str:
        """Its columns are `c0`, `c1` and so on."""
        if depth > 0 and self.chance(0.15):
            return f"({self.query(kinds, depth - 1)}) {self.word(*SET_OPERATIONS)} ({self.query(kinds, depth - 1)})"
        return self.random.choice([self.plain, self.plain, self.plain, self.grouped, self.windowed])(kinds, depth)

    def plain(self, kinds: list[Kind], depth: int) -> str:
        source = self.source(depth)

        def item(kind: Kind) -> str:
            if depth == 0 or self.chance(0.8):
                return self.value(source.scope, kind, 2)
            if kind is Kind.BOOLEAN:
                return self.subquery_test(source.scope, depth - 1)
            return self.scalar(source.scope, kind)

        items = _items([item(kind) for kind in kinds])
        return f"select {self.word('', '', '', 'distinct ')}{items} from {source.sql}{self.where(source.scope, depth)}"

    def grouped(self, kinds: list[Kind], depth: int) -> str:
        source, keys, values = self.source(depth), list[str](), list[str]()
        for kind in kinds:
            columns = [value.sql for value in source.scope if value.kind is kind and value.sql not in keys]
            if columns and self.chance(0.5):
                keys.append(self.word(*columns))
                values.append(keys[-1])
            else:
                values.append(self.aggregate(source.scope, kind))
        sql = f"select {_items(values)} from {source.sql}{self.where(source.scope, depth)}"
        if keys:
            sql += " group by " + self.word("{}", "{}", "{}", "rollup ({})", "cube ({})").format(", ".join(keys))
        if self.chance(0.25):
            sql += f" having {self.condition([Value(self.aggregate(source.scope, Kind.INTEGER), Kind.INTEGER)], 0)}"
        return sql

    def windowed(self, kinds: list[Kind], depth: int) -> str:
        source = self.table()
        unique = source.scope[0].sql
        values = [self.value(source.scope, kind) for kind in kinds[1:]]
        values.insert(0, self.window(source.scope, kinds[0], unique))
        sql = f"select {_items(values)} from {source.sql}{self.where(source.scope, depth)}"
        return f"{sql} qualify {self.window(source.scope, Kind.INTEGER, unique)} <= 2" if self.chance(0.2) else sql

    def table(self) -> Source:
        """Its first column is `id`."""
        alias = next(self.aliases)
        columns = [Value(f"{alias}.{self.word(name, name.lower())}", kind) for name, (kind, _) in COLUMNS.items()]
        return Source(f"{self.word(*ROWS)} as {alias}", [Value(f"{alias}.id", Kind.INTEGER), *columns])

    def relation(self, depth: int) -> Source:
        if depth == 0 or self.chance(0.75):
            return self.table()
        kinds, alias = [Kind.INTEGER, *self.kinds()], next(self.aliases)
        sql = self.query(kinds, depth - 1) + self.word("", "", self.order(kinds), self.order(kinds) + self.limit())
        columns = zip(_names(kinds), kinds, strict=True)
        return Source(f"({sql}) as {alias}", [Value(f"{alias}.{name}", kind) for name, kind in columns])

    def source(self, depth: int) -> Source:
        if depth > 0 and self.chance(0.08):
            return self.using()
        left = self.relation(depth)
        for _ in range(self.random.choice([0, 1, 1, 2, 2]) if depth > 0 else 0):
            right = self.relation(depth)
            scope = left.scope + right.scope
            on = self.comparison(left.scope, right.scope, self.word("=", "=", "is not distinct from", "<"))
            on += self.word(
                "", "", f" and {self.condition(scope, 0)}", f" {self.word('and', 'or')} {self.condition(scope)}"
            )
            joined = f"cross join {right.sql}" if self.chance(0.05) else f"{self.word(*JOINS)} {right.sql} on {on}"
            left = Source(f"{left.sql} {joined}", scope)
        return left

    def using(self) -> Source:
        keys = self.random.sample(list(COLUMNS), self.random.randint(1, 2))
        first, *others = (self.table() for _ in range(self.random.randint(2, 3)))
        sql = first.sql + "".join(f" {self.word(*JOINS)} {other.sql} using ({', '.join(keys)})" for other in others)
        rest = [value for one in (first, *others) for value in one.scope]
        rest = [value for value in rest if value.sql.split(".")[1].lower() not in map(str.lower, keys)]
        return Source(sql, [Value(key, COLUMNS[key][0]) for key in keys] * 6 + rest)

    def where(self, scope: Scope, depth: int) -> str:
        def condition() -> str:
            return self.subquery_test(scope, depth - 1) if depth > 0 and self.chance(0.5) else self.condition(scope)

        if self.chance(0.3):
            return ""
        return f" where {self.connected(condition) if self.chance(0.4) else condition()}"

    def inner(self, outer: Scope, depth: int, operator: str | None = None) -> Source:
        """The FROM and WHERE of a subquery, which may be correlated."""
        source = self.table()
        conditions = [self.condition(source.scope)] if self.chance(0.5) else []
        if depth > 0 and self.chance(0.4):
            conditions.append(self.subquery_test(source.scope, depth - 1))
        # A key of USING has no table, so within a subquery its name means the subquery's own column.
        if (named := [value for value in outer if "." in value.sql]) and self.chance(0.5):
            value = self.random.choice(named)
            conditions.append(
                f"{self.column(source.scope, value.kind)} {operator or self.word(*COMPARISONS)} {value.sql}"
            )
        return Source(source.sql + (" where " + " and ".join(conditions) if conditions else ""), source.scope)

    def scalar(self, outer: Scope, kind: Kind) -> str:
        source = self.inner(outer, 0, "=")
        having = f" having count(*) {self.word('= 0', '> 1', '< 3')}" if self.chance(0.1) else ""
        return f"(select {self.aggregate(source.scope, kind)} from {source.sql}{having})"

    def subquery_test(self, outer: Scope, depth: int) -> str:
        kind, negated = self.kind(outer), self.word("", "not ")
        value = self.literal(kind) if self.chance(0.05) else self.value(outer, kind)

        def rows() -> str:
            if self.chance(0.15):
                return f"({self.query([kind], depth)})"
            source = self.inner(outer, depth)
            item = self.word("", "", "distinct ") + self.value(source.scope, self.comparable(kind))
            return self.scalar(outer, kind) if self.chance(0.1) else f"(select {item} from {source.sql})"

        return self.one_of(
            lambda: f"{negated}exists {rows()}",
            lambda: f"{value} {negated}in {rows()}",
            lambda: f"{value} {negated}in {rows()}",
            lambda: f"{value} {self.word(*COMPARISONS)} {self.word('any', 'all')} {rows()}",
            lambda: f"{value} {self.word(*COMPARISONS)} {self.scalar(outer, kind)}",
        )
