"""What the environment asks of this process, and the counters that it keeps."""

import os
import sys
from collections import Counter
from pathlib import Path

from stridewise.errors import Error

counters: Counter[str] = Counter()


def variable(name: str) -> str:
    """The value of ``STRIDEWISE_<name>``, trimmed and in lower case; empty if it is unset."""
    return os.environ.get(f"STRIDEWISE_{name}", "").strip().lower()


def verbose() -> bool:
    return variable("VERBOSE") not in ("", "0", "false", "no", "off")


def verifying() -> bool:
    """Whether to check the IR after each pass, as the tests do."""
    return variable("VERIFY") == "1"


def log(line: str) -> None:
    print(f"stridewise: {line}", file=sys.stderr)


def cache_folder() -> Path:
    if named := os.environ.get("STRIDEWISE_CACHE_DIR"):
        return Path(os.path.expanduser(named))
    import platformdirs

    try:
        return platformdirs.user_cache_path("stridewise", appauthor=False)
    except RuntimeError:  # this user has no home, as in some containers
        return Path(os.devnull)


def requested_threads() -> int | None:
    """``STRIDEWISE_NUM_THREADS``, or else ``OMP_NUM_THREADS``, whose faults are not ours to report."""
    if text := variable("NUM_THREADS"):
        if not _is_count(text):
            raise Error(f"STRIDEWISE_NUM_THREADS must be a whole number of at least 1, not {text!r}")
        return int(text)
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(outermost) if _is_count(outermost) else None


def _is_count(text: str) -> bool:
    return text.isdecimal() and int(text) > 0
