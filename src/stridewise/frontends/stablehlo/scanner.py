"""A position in MLIR text. Nothing is tokenised ahead, so a large constant is read once, where it lies."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from stridewise.frontends.stablehlo.syntax import MOST_NESTING, ModuleError
from stridewise.graph.nodes import Origin

T = TypeVar("T")

WORD = re.compile(rb"[A-Za-z_][\w$.]*")
_BLANK = re.compile(rb"(?:\s++|//[^\n]*+)*+")
_INTEGER = re.compile(rb"[-+]?(?:0x[0-9A-Fa-f]{1,32}|\d{1,40})(?![\d.])")
_STRING = re.compile(rb'"((?:[^"\\\n]++|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_BRACKET = re.compile(rb'->|[<>()\[\]{}"]')


class Scanner:
    """Blanks and comments are skipped after each token, so `position` is always at the next."""

    def __init__(self, data: bytes, file: str, first_line: int = 1) -> None:
        self.data, self.file = data, file
        self._line, self._counted, self._depth = first_line, 0, 0
        self.move(3 if data.startswith(b"\xef\xbb\xbf") else 0)

    def move(self, position: int) -> None:
        blank = _BLANK.match(self.data, position)
        self.position: int = blank.end() if blank else position

    @property
    def origin(self) -> Origin:
        self._line += self.data.count(b"\n", self._counted, self.position)
        self._counted = self.position
        return self.file, self._line

    def fail(self, cause: str) -> NoReturn:
        raise ModuleError(cause, self.origin)

    def expected(self, what: str) -> NoReturn:
        found = self.data[self.position : self.position + 24].splitlines()
        self.fail(f"expected {what}, found {repr(found[0].decode(errors='replace')) if found else 'the end'}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MOST_NESTING:
            self.fail(f"this is nested more than {MOST_NESTING} deep")
        yield
        self._depth -= 1

    # Tokens

    def at(self, text: bytes | tuple[bytes, ...]) -> bool:
        return self.data.startswith(text, self.position)

    def take(self, text: bytes) -> bool:
        if found := self.data.startswith(text, self.position):
            self.move(self.position + len(text))
        return found

    def expect(self, *texts: bytes) -> None:
        for text in texts:
            if not self.take(text):
                self.expected(repr(text.decode()))

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        if found := pattern.match(self.data, self.position):
            self.move(found.end())
        return found

    def need(self, pattern: re.Pattern[bytes], what: str) -> re.Match[bytes]:
        return self.match(pattern) or self.expected(what)

    def word(self, what: str = "a name") -> str:
        """A bare or a quoted name."""
        return self.string() if self.at(b'"') else self.need(WORD, what)[0].decode()

    def integer(self) -> int:
        text = self.need(_INTEGER, "an integer")[0]
        return int(text, 16 if b"x" in text else 10)

    def string(self) -> str:
        def plain(escape: re.Match[bytes]) -> bytes:
            code = escape[1]
            return bytes([int(code, 16)]) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

        return _ESCAPE.sub(plain, self.need(_STRING, "a string")[1]).decode(errors="replace")

    def span_until(self, closer: bytes) -> tuple[int, int]:
        """Move past the next `closer`, and say where the text before it lies."""
        start, stop = self.position, self.data.find(closer, self.position)
        if stop < 0:
            self.fail(f"this is never closed by {closer.decode()!r}")
        self.move(stop + len(closer))
        return start, stop

    # Groups

    def until(self, closer: bytes, item: Callable[[], T]) -> list[T]:
        """Items with commas between them, and then `closer`."""
        items: list[T] = []
        with self.nested():
            while not self.take(closer):
                if items and not self.take(b","):
                    self.expected(f"',' or {closer.decode()!r}")
                items.append(item())
        return items

    def several(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.take(b","):
            items.append(item())
        return items

    def skip_brackets(self) -> None:
        """Move past the bracket that opens here, and all that it holds."""
        depth, position = 0, self.position
        while found := _BRACKET.search(self.data, position):
            position = found.end()
            if found[0] == b'"':
                position = (_STRING.match(self.data, found.start()) or self.expected("a closed string")).end()
            depth += (found[0] in b"<([{") - (found[0] in b">)]}")
            if depth <= 0:
                return self.move(position)
        self.fail("this bracket is never closed")
