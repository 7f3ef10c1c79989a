"""The cases beside the checkout, where they exist."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parents[3] / "shared" / "cases"


@pytest.mark.long
@pytest.mark.skipif(not CASES.is_dir(), reason="../shared is absent")
@pytest.mark.parametrize("name", ["hazards.py", "programs.py"])
def test_cases(name):
    done = subprocess.run(
        [sys.executable, CASES / "check.py", CASES / name], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
