"""Reading benchdnn's arguments and batch files. An option stays in force until it is changed or reset."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stridewise.cli.matmul.fields import Unsupported
from stridewise.cli.matmul.options import GLOBAL, LISTED, is_timed, split
from stridewise.cli.matmul.problem import Problem
from stridewise.errors import Error
from stridewise.text import decode

DEEPEST = 64  # batch files within batch files


@dataclass(frozen=True)
class Case:
    number: int
    line: str  # the arguments that give this problem alone
    problem: Problem | Unsupported
    timed: bool


def read_cases(words: Iterable[str]) -> list[Case]:
    """Everything is read before anything runs, so that bad input is reported at once."""
    reader = _Reader()
    reader.read((("", word) for word in words), ())
    if not reader.saw_problem:
        raise Error("there is no problem to run: give one, such as 3x20:20x4, or --batch=FILE")
    return reader.cases


class _Reader:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self.saw_problem = False
        self._options: dict[str, list[str]] = {}
        self._global: dict[str, str] = {}
        self._mask_is_used = False
        self._pattern, self._numbers = re.compile(""), itertools.count()

    def read(self, words: Iterable[tuple[str, str]], files: tuple[Path, ...]) -> None:
        """Each word comes with its place, for errors. `files` are the batch files that are open."""
        for place, word in words:
            try:
                batch = self._take(word, files)
            except Error as error:
                raise Error(f"{place}{error}") from None
            if batch:
                self.read(_words(*batch), (*files, batch[0]))

    def _take(self, word: str, files: tuple[Path, ...]) -> tuple[Path, str] | None:
        """Act on one word. If it names a batch file, return that, with its text."""
        if not word.startswith("-"):
            self._add(word)
            return None
        name, value = split(word)
        if name == "batch":
            return _batch(value, files)
        if name in LISTED:
            self._options[name] = _lowered(value).split(",")
            self._mask_is_used &= name != "bia_mask"
        elif name == "reset":
            self._options, self._pattern = {}, re.compile("")
        elif name in GLOBAL:
            self._global[name] = value.lower()
        elif name == "match":
            try:
                self._pattern = re.compile(value)
            except (re.error, OverflowError, RecursionError) as error:
                raise Error(f"--match={value} is not a regular expression: {error}") from None
        return None

    def _add(self, descriptor: str) -> None:
        self.saw_problem, names = True, [name for name in LISTED if name in self._options]
        inherits_mask, self._mask_is_used = self._mask_is_used, True
        for values in itertools.product(*(self._options[name] for name in names)):
            options = {name: value for name, value in zip(names, values) if value}
            line = " ".join([*(f"--{name}={value}" for name, value in options.items()), descriptor])
            if self._pattern.search(line) and (number := next(self._numbers)) >= int(self._global.get("start") or 0):
                try:
                    problem: Problem | Unsupported = Problem.of(descriptor, options | self._global, inherits_mask)
                except Unsupported as reason:
                    problem = reason
                self.cases.append(Case(number, line, problem, is_timed(self._global)))


def _batch(name: str, files: tuple[Path, ...]) -> tuple[Path, str]:
    """A file is looked for beside the one that names it, and then in the current folder."""
    try:
        path = next((beside for file in files[-1:] if (beside := file.parent / name).exists()), Path(name))
        if any(path.samefile(file) for file in files):
            raise Error(f"the batch file {path} includes itself")
        if len(files) >= DEEPEST:
            raise Error(f"batch files are nested more than {DEEPEST} deep")
        return path, decode(path.read_bytes())
    except (OSError, ValueError) as error:  # a name may hold a null byte
        raise Error(f"can't read the batch file {name!r}: {getattr(error, 'strerror', error)}") from None


def _lowered(value: str) -> str:
    """Capitals mean something only in a blocked tag."""
    fields = re.split(r"([,:+.])", value)
    return "".join(x if re.fullmatch(r"[A-Za-z]+([0-9]+[a-z])+", x) else x.lower() for x in fields)


def _words(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """A comment runs to the end of its line. After a backslash, a word that ends in a comma goes on in the next."""
    held = ""
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = line.partition("#")[0].strip()
        words = _closed_up(held + line.removesuffix("\\")).split()
        joins = line.endswith("\\") and words and (words[-1].endswith((",", "+")) or not line[-2:-1].isspace())
        held = words.pop() if joins else ""
        yield from ((f"{path}:{number}: ", word) for word in words)


def _closed_up(line: str) -> str:
    """Without the spaces round separators. A value may be empty, so an option or a problem still starts a word."""
    line = re.sub(r"(?<=\S)\s+(?=[=,:+])", "", line)
    line = re.sub(r"(?<=[0-9]:)\s+(?=[0-9])", "", line)
    return re.sub(r"(?<=[=,:+])\s+(?!\s|--|[0-9xX]+:[0-9]+[xX])", "", line)
