"""`lr.lua` schedules, parsed and never executed."""

import math
import re
from collections.abc import Iterator
from typing import NoReturn

from t7port.errors import InputError
from t7port.files import MEGABYTE, PathLike, read_text

Regime = list[float]  # first epoch, last epoch, learning rate, weight decay

TOKEN = re.compile(
    r"""(?P<skip>\s+ | --\[(?P<level>=*)\[.*?(?:\](?P=level)\]|\Z) | --[^\n]*)
      | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)? | [A-Za-z_][\w.]* | .""",
    re.VERBOSE | re.DOTALL,
)
END = "the end of the file"


def read_regimes(path: PathLike) -> list[Regime]:
    return parse_regimes(read_text(path, MEGABYTE), str(path))


def parse_regimes(text: str, name: str) -> list[Regime]:
    return _Parser(text, name).schedule()


def rates_at(regimes: list[Regime], epoch: int, rates: tuple[float, float]) -> tuple[float, float]:
    """The learning rate and weight decay in `epoch`: those of the last row that covers it, or `rates`."""
    for first, last, learning_rate, weight_decay in regimes:
        if first <= epoch <= last:
            rates = learning_rate, weight_decay
    return rates


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.tokens: Iterator[re.Match[str]] = (m for m in TOKEN.finditer(text) if m["skip"] is None)
        self.advance()

    def advance(self) -> None:
        match = next(self.tokens, None)
        self.token, self.offset = (match[0], match.start()) if match else (END, len(self.text))

    def fail(self, cause: str) -> NoReturn:
        line = self.text.count("\n", 0, self.offset) + 1
        raise InputError(f"{self.name}, line {line}: {cause}")

    def unexpected(self, wanted: str) -> NoReturn:
        self.fail(f"expected {wanted}, found {END if self.token == END else repr(self.token[:40])}")

    def accept(self, *tokens: str) -> bool:
        found = self.token in tokens
        if found:
            self.advance()
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                self.unexpected(END if token == END else repr(token))

    def schedule(self) -> list[Regime]:
        self.expect("opt.regimes", "=", "{")
        rows = []
        while self.token != "}":
            rows.append(self.row())
            if not self.accept(",", ";"):
                break
        self.expect("}")
        self.accept(";")
        self.expect(END)
        return rows

    def row(self) -> Regime:
        self.expect("{")
        row = [self.number()]
        while self.accept(",", ";") and self.token != "}":
            row.append(self.number())
        if self.token != "}":
            self.unexpected("',' or '}'")
        if len(row) != 4:
            self.fail(f"a row is {{first epoch, last epoch, learning rate, weight decay}}, not {len(row)} values")
        if max(row[2:]) >= 1e300:
            self.fail("the learning rate and weight decay must be finite")
        self.advance()
        return row

    def number(self) -> float:
        if self.token != "math.huge" and not re.match(r"\.?[0-9]", self.token):
            self.unexpected("a number that is not negative")
        # JSON, in which the schedule is recorded, has no infinity.
        value = min(math.inf if self.token == "math.huge" else float(self.token), 1e300)
        self.advance()
        return value
