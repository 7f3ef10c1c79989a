"""Python warns of a fork while the process has other threads, even ones that are on their way out."""

import time
from pathlib import Path

PATIENCE = 1.0  # seconds, since a new thread may have been given the id


def wait_until_gone(native_id: int) -> None:
    """For a thread that has done its work, and can't be joined."""
    task, deadline = Path(f"/proc/self/task/{native_id}"), time.monotonic() + PATIENCE
    while task.exists() and time.monotonic() < deadline:
        time.sleep(0)
