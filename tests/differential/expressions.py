"""Random expressions of a given kind, in the SQL on which both engines agree. `docs/dialect.md` has the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from .tables import VALUES, Kind

COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]
NUMBERS = [Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT]
TIMES = [Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT]
ZONES = ["America/New_York", "Asia/Kolkata", "UTC"]
TYPE_NAMES = {
    Kind.INTEGER: "bigint",
    Kind.DECIMAL: "decimal(12, 2)",
    Kind.FLOAT: "double",
    Kind.TEXT: "varchar",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamp",
    Kind.INSTANT: "timestamptz",
    Kind.BOOLEAN: "boolean",
}


@dataclass(frozen=True)
class Value:
    sql: str
    kind: Kind


Scope = list[Value]


def _narrowed(sql: str, kind: Kind) -> str:
    """A sum has 38 digits, and DuckDB would round a finer decimal that meets it."""
    return f"cast({sql} as decimal(24, 8))" if kind is Kind.DECIMAL else sql


class Expressions:
    def __init__(self, random: Random) -> None:
        self.random = random

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def one_of(self, *makers: Callable[[], str]) -> str:
        return self.random.choice(makers)()

    def word(self, *words: str) -> str:
        return self.random.choice(words)

    def kind(self, scope: Scope) -> Kind:
        return self.random.choice(scope).kind

    def comparable(self, kind: Kind) -> Kind:
        family = next((family for family in (NUMBERS, TIMES) if kind in family), [kind])
        return self.random.choice(family) if self.chance(0.2) else kind

    def literal(self, kind: Kind) -> str:
        if self.chance(0.05):
            return f"cast(null as {TYPE_NAMES[kind]})"
        value = self.random.choice(VALUES[kind])
        if kind is Kind.TEXT:
            return f"'{value}'"
        if kind in TIMES:
            return f"{TYPE_NAMES[kind]} '{value}'"
        if kind is Kind.FLOAT:
            return f"cast({value} as double)"
        return f"({value})" if str(value).startswith("-") else str(value)

    def column(self, scope: Scope, kind: Kind) -> str:
        fitting = [value.sql for value in scope if value.kind is kind]
        return self.random.choice(fitting) if fitting else self.literal(kind)

    def value(self, scope: Scope, kind: Kind, depth: int = 1) -> str:
        if depth == 0 or self.chance(0.5):
            return self.column(scope, kind)

        def same() -> str:
            return self.literal(kind) if self.chance(0.3) else self.value(scope, kind, depth - 1)

        if self.chance(0.6):
            return self._of_kind(scope, kind, depth - 1)
        return self.one_of(
            lambda: f"coalesce({self.column(scope, kind)}, {same()})",
            lambda: f"nullif({self.column(scope, kind)}, {same()})",
            lambda: f"case when {self.condition(scope, depth - 1)} then {self.column(scope, kind)} else {same()} end",
            lambda: f"case when {self.condition(scope, depth - 1)} then {self.column(scope, kind)} end",
            lambda: f"{self.word('least', 'greatest')}({self.column(scope, kind)}, {same()})",
        )

    def _of_kind(self, scope: Scope, kind: Kind, depth: int) -> str:
        def of(wanted: Kind) -> str:
            return self.value(scope, wanted, depth)

        match kind:
            case Kind.INTEGER:
                return self.one_of(
                    lambda: f"({of(kind)} {self.word('+', '-', '*')} {of(kind)})",
                    lambda: f"({of(kind)} {self.word('+', '-', '*', '%')} {self.word('1', '2', '3')})",
                    lambda: f"{self.word('abs', '-')}({of(kind)})",
                    lambda: f"length({of(Kind.TEXT)})",
                    lambda: f"extract({self.word('year', 'month', 'day')} from {of(Kind.DATE)})",
                    lambda: f"extract({self.word('day', 'hour')} from {of(Kind.TIMESTAMP)})",
                )
            case Kind.DECIMAL:
                return self.one_of(
                    lambda: f"({of(kind)} {self.word('+', '-')} {of(kind)})",
                    lambda: f"({of(kind)} {self.word('+', '-', '*')} {self.word('2', '0.07', '1.5')})",
                    lambda: f"cast({of(Kind.INTEGER)} as decimal(12, 2))",
                    lambda: f"round({of(kind)}, 1)",
                )
            case Kind.FLOAT:
                return self.one_of(
                    lambda: f"({of(kind)} {self.word('+', '-', '*')} {of(self.random.choice([kind, Kind.INTEGER]))})",
                    lambda: f"{self.word('abs', '-', 'floor', 'ceil')}({of(kind)})",
                    lambda: f"cast({of(Kind.INTEGER)} as double)",
                )
            case Kind.TEXT:
                return self.one_of(
                    lambda: f"({of(kind)} || {of(kind)})",
                    lambda: f"{self.word('upper', 'lower', 'reverse')}({of(kind)})",
                    lambda: f"substr({of(kind)}, {self.word('1', '2')}, {self.word('0', '1', '5')})",
                    lambda: f"cast({of(Kind.INTEGER)} as varchar)",
                )
            case Kind.DATE:
                return f"cast({of(self.random.choice([Kind.TIMESTAMP, Kind.INSTANT]))} as date)"
            case Kind.TIMESTAMP:
                return self.one_of(
                    lambda: f"({of(kind)} {self.word('+', '-')} interval '{self.word('1 day', '5 hours', '1 month')}')",
                    lambda: f"date_trunc('{self.word('hour', 'day', 'month')}', {of(kind)})",
                    lambda: f"cast({of(Kind.DATE)} as timestamp)",
                    lambda: f"cast({of(Kind.INSTANT)} at time zone '{self.word(*ZONES)}' as timestamp)",
                )
            case Kind.INSTANT:
                return f"({of(kind)} {self.word('+', '-')} interval '{self.word('1 hour', '7 hours')}')"
            case Kind.BOOLEAN:
                return f"({self.condition(scope, depth)})"

    def comparison(self, left: Scope, right: Scope, operator: str | None = None) -> str:
        kinds = [value.kind for value in left if any(other.kind is value.kind for other in right)]
        kind = Kind.INTEGER if Kind.INTEGER in kinds and self.chance(0.5) else self.random.choice(kinds or NUMBERS)
        depth = int(self.chance(0.3))
        one, other = self.value(left, kind, depth), self.value(right, self.comparable(kind), depth)
        return f"{one} {operator or self.word(*COMPARISONS)} {other}"

    def condition(self, scope: Scope, depth: int = 1) -> str:
        if depth > 0 and self.chance(0.4):
            return self.connected(lambda: self.condition(scope, depth - 1))
        kind = self.kind(scope)
        value, negated = self.value(scope, kind, depth), self.word("", "not ")

        def literal() -> str:
            return self.literal(self.comparable(kind))

        def literals() -> str:
            return ", ".join(self.literal(kind) for _ in range(self.random.randint(1, 5)))

        return self.one_of(
            lambda: f"{value} {self.word(*COMPARISONS)} {literal()}",
            lambda: f"{value} {self.word(*COMPARISONS)} {literal()}",
            lambda: self.comparison(scope, scope),
            lambda: f"{value} is {negated}null",
            lambda: f"{value} is {negated}distinct from {self.value(scope, kind, 0)}",
            lambda: f"{value} {negated}between {self.literal(kind)} and {self.literal(kind)}",
            lambda: f"{value} {negated}in ({literals()})",
            lambda: (
                f"{self.value(scope, Kind.TEXT, depth)} {negated}{self.word('like', 'ilike')}"
                f" '{self.word('a%', '%b', '_', '%', 'a_c', 'A')}'"
            ),
            lambda: f"{self.value(scope, Kind.BOOLEAN, depth)}{self.word('', ' is true', ' is not false')}",
        )

    def connected(self, operand: Callable[[], str]) -> str:
        return self.one_of(
            lambda: f"({operand()} and {operand()})",
            lambda: f"({operand()} or {operand()})",
            lambda: f"(not ({operand()}))",
        )

    def aggregate(self, scope: Scope, kind: Kind, plain: bool = False) -> str:
        """A `plain` one has neither DISTINCT nor FILTER."""
        distinct = "distinct " if not plain and self.chance(0.2) else ""
        calls = [f"{self.word('min', 'max')}({self.value(scope, kind)})"]
        if kind in NUMBERS:
            calls.append(f"sum({distinct}{self.value(scope, kind)})")
        if kind is Kind.INTEGER:
            calls += ["count(*)", f"count({distinct}{self.value(scope, self.kind(scope))})"]
        if kind is Kind.BOOLEAN:
            calls = [f"{self.word('bool_and', 'bool_or')}({self.value(scope, kind)})"]
        only = f" filter (where {self.condition(scope, 0)})" if not plain and self.chance(0.2) else ""
        return self.word(*calls) if plain else _narrowed(self.word(*calls) + only, kind)

    def sort_key(self, sql: str) -> str:
        return f"{sql} {self.word('asc', 'desc')} nulls {self.word('first', 'last')}"

    def window(self, scope: Scope, kind: Kind, unique: str) -> str:
        """`unique` settles the order of rows that are otherwise peers."""
        partition = f"partition by {self.value(scope, self.kind(scope))} " if self.chance(0.7) else ""
        order = f"order by {self.sort_key(self.random.choice(scope).sql)}"
        frame = self.word(
            "between 1 preceding and 1 following",
            "between unbounded preceding and current row",
            "between 2 preceding and 1 preceding",
            "between current row and unbounded following",
        )
        value, total = self.value(scope, kind), self.aggregate(scope, kind, plain=True)
        near = f"order by {self.sort_key(self.column(scope, Kind.INTEGER))} {self.word('range', 'groups')} {frame}"
        in_order = f"{partition}{order}, {unique}"
        calls = [
            f"{total} over ({partition}{self.word('', order, near)})",
            f"{total} over ({in_order} rows {frame})",
            f"{self.word('lag', 'lead')}({value}{self.word('', ', 2')}) over ({in_order})",
            f"{self.word('first_value', 'last_value')}({value}) over ({in_order} rows {frame})",
        ]
        if kind is Kind.INTEGER:
            calls.append(f"cast({self.word('rank', 'dense_rank')}() over ({partition}{order}) as bigint)")
            calls.append(f"cast({self.word('row_number()', 'ntile(3)')} over ({in_order}) as bigint)")
        return _narrowed(self.word(*calls), kind)
