"""Reading benchdnn's arguments and batch files. An option stays in force until it is changed or reset."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stridewise.cli.matmul.problem import Problem, Unsupported
from stridewise.errors import Error
from stridewise.text import decode

# Each takes a comma list, and there is a problem for every combination. An empty value is the default.
LISTED = (
    *("dt", "stag", "wtag", "dtag", "strides", "encoding", "bia-dt", "bia_mask", "runtime_dims_masks"),
    *("attr-scales", "attr-zero-points", "attr-post-ops", "attr-fpmath"),
)
IGNORED = ("matmul", "skip-impl", "allow-enum-tags-only")  # there is one implementation, and it takes any tag
OTHERS = ("batch", "match", "mode", "reset")
DEEPEST = 64  # batch files within batch files


@dataclass(frozen=True)
class Case:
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
        self._pattern, self._timed = re.compile(""), False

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
        name, equals, value = word.removeprefix("--").partition("=")
        name = name.lower().replace("bia_dt", "bia-dt")
        if name not in (*LISTED, *IGNORED, *OTHERS):
            raise Error(f"unknown option {word.partition('=')[0]!r}; see stridewise matmul --help")
        if bool(equals) == (name in ("matmul", "reset")):
            raise Error(f"--{name} takes no value" if equals else f"--{name} needs a value, as in --{name}=VALUE")
        if name == "batch":
            return _batch(value, files)
        if name in LISTED:
            self._options[name] = _lowered(value).split(",")
        elif name == "reset":
            self._options, self._pattern = {}, re.compile("")
        elif name == "mode":
            if value.upper() not in ("C", "P"):
                raise Error(f"--mode is C to check or P to time, not {value!r}")
            self._timed = value.upper() == "P"
        elif name == "match":
            try:
                self._pattern = re.compile(value)
            except (re.error, OverflowError, RecursionError) as error:
                raise Error(f"--match={value} is not a regular expression: {error}") from None
        return None

    def _add(self, descriptor: str) -> None:
        self.saw_problem, names = True, [name for name in LISTED if name in self._options]
        for values in itertools.product(*(self._options[name] for name in names)):
            options = {name: value for name, value in zip(names, values) if value}
            line = " ".join([*(f"--{name}={value}" for name, value in options.items()), descriptor])
            if self._pattern.search(line):
                try:
                    self.cases.append(Case(line, Problem.of(descriptor, options), self._timed))
                except Unsupported as reason:
                    self.cases.append(Case(line, reason, self._timed))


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
    fields = re.split(r"([,:+])", value)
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
