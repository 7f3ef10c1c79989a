"""What the environment asks of this process, and the counters that it keeps."""

import os
import sys
from collections import Counter

from stridewise.errors import Error

counters: Counter[str] = Counter()


def variable(name: str) -> str:
    """The value of ``STRIDEWISE_<name>``, trimmed and in lower case; empty if it is unset."""
    return os.environ.get(f"STRIDEWISE_{name}", "").strip().lower()


def verbose() -> bool:
    return variable("VERBOSE") not in ("", "0", "false", "no", "off")


def log(line: str) -> None:
    print(f"stridewise: {line}", file=sys.stderr)


def requested_threads() -> int | None:
    text = variable("NUM_THREADS")
    if not text:
        return None
    if not text.isdecimal() or int(text) < 1:
        raise Error(f"STRIDEWISE_NUM_THREADS must be a whole number of at least 1, not {text!r}")
    return int(text)
