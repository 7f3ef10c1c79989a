"""What the commands that check things share: a progress bar, the closing line and the exit status."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")
Verdict = Literal["passed", "failed", "skipped"]


def with_progress(items: Sequence[T]) -> Iterator[T]:
    """The items, under a bar if standard error is a terminal. What is printed meanwhile appears above it."""
    console, columns = Console(stderr=True, soft_wrap=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    shown, shared = console.is_terminal, sys.stdout.isatty()
    with Progress(*columns, console=console, transient=True, redirect_stdout=shared, disable=not shown) as progress:
        yield from progress.track(items, description="")


class Tally:
    def __init__(self) -> None:
        self._counts = Counter[str]()

    def add(self, verdict: Verdict, line: str = "") -> None:
        """Count one case, and print its line if it has one."""
        self._counts[verdict] += 1
        if line:
            print(line if line.isprintable() else ascii(line), flush=True)

    def close(self) -> int:
        """Print the closing line. Returns the exit status."""
        print(", ".join(f"{self._counts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped")))
        return int(self._counts["failed"] > 0)
