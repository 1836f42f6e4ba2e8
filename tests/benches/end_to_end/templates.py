"""The queries of the `.sql` files here. Their parameters are drawn afresh for each run, within TPC-H's ranges."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

from .data import Data

# A nation of each region.
NATIONS = {
    "ETHIOPIA": "AFRICA",
    "BRAZIL": "AMERICA",
    "VIETNAM": "ASIA",
    "FRANCE": "EUROPE",
    "SAUDI ARABIA": "MIDDLE EAST",
}


@dataclass(frozen=True)
class Template:
    name: str
    text: str

    def sql(self, data: Data, run: int) -> str:
        return self.text.format_map(_parameters(random.Random(run), data.scale))


def read(file: str) -> list[Template]:
    """A query begins with a comment of one word, its name, and ends with a semicolon."""
    source = Path(__file__).with_name(file).read_text()
    return [Template(name, text) for name, text in re.findall(r"^-- (\w+)\n([^;]+);", source, re.MULTILINE)]


def _parameters(draw: random.Random, scale: float) -> dict[str, object]:
    nation, partner = draw.sample(list(NATIONS), 2)
    discount = draw.randint(2, 9)
    return {
        "nation": nation,
        "partner": partner,
        "region": NATIONS[nation],
        "countries": tuple(str(code) for code in draw.sample(range(10, 35), 7)),
        "segment": draw.choice(["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"]),
        "year": f"{draw.randint(1993, 1997)}-01-01",
        "month": f"{draw.randint(1993, 1997)}-{draw.randint(1, 10):02}-01",
        "early_month": f"{draw.randint(1993, 1994)}-{draw.randint(2, 12):02}-01",
        "day": draw.randint(1, 31),
        "delta": draw.randint(60, 120),
        "brands": [f"Brand#{draw.randint(1, 5)}{draw.randint(1, 5)}" for _ in range(3)],
        "metal": draw.choice(["BRASS", "COPPER", "NICKEL", "STEEL", "TIN"]),
        "colour": draw.choice(["azure", "forest", "green", "ivory", "maroon"]),
        "size": draw.randint(1, 50),
        "sizes": tuple(draw.sample(range(1, 51), 8)),
        "modes": tuple(draw.sample(["AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK"], 2)),
        "adjective": draw.choice(["express", "pending", "special", "unusual"]),
        "noun": draw.choice(["accounts", "deposits", "packages", "requests"]),
        "discounts": f"{(discount - 1) / 100:.2f} and {(discount + 1) / 100:.2f}",
        "fraction": 0.0001 / scale,
        "large_order": draw.randint(312, 315),
        "few": draw.randint(1, 10),
        "some": draw.randint(10, 20),
        "many": draw.randint(20, 30),
    }
