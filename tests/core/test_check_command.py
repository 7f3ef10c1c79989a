"""`stridewise check` with no path."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import stridewise as sw
from stridewise.cli import main


def closing_line(capsys):
    *lines, last = capsys.readouterr().out.splitlines()
    return lines, [int(n) for n in re.fullmatch(r"(\d+) passed, (\d+) failed, (\d+) skipped", last).groups()]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_op_is_checked_in_each_dtype_and_layout(backend, capsys):
    assert main(["check", "--op", "SignBit", "--backend", backend]) == 0
    lines, (passed, failed, skipped) = closing_line(capsys)
    assert passed > 7 * 12 and failed == skipped == 0
    assert ["signbit", "all", "13", "all", "13"] in [line.split() for line in lines]


def test_an_answer_one_unit_out_fails_the_check(capsys, monkeypatch):
    monkeypatch.setattr(sw, "jit", lambda f, **_: lambda x: np.nextafter(f(x), np.inf))
    monkeypatch.setattr("stridewise.cli.check.ops.DTYPES", [np.dtype("f4")])
    assert main(["check", "--op", "degrees"]) == 1
    lines, (passed, failed, _) = closing_line(capsys)
    assert (passed, failed) == (0, 11) and lines[0].startswith("FAILED degrees float32, dense: ")


def test_an_unknown_op_is_named(capsys):
    assert main(["check", "--op", "tahn"]) == 2
    assert "'tahn'; did you mean" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe otherwise")
def test_a_reader_that_leaves_early_gets_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", "from stridewise.cli import main; exit(main(['matmul', '2x3:3x2']))"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr.strip()) == (141, b"")
