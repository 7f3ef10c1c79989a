"""The command line. Exit status: 0, 1 for a failed check, 2 for bad input."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from stridewise.errors import Error

# Each is a module of this package with `main(argv) -> int`, imported only when it is asked for.
COMMANDS = {
    "bench": "time workloads beside NumPy and any installed peer",
    "check": "check each op against NumPy, or run self-checking StableHLO files",
    "matmul": "check or time matrix products, given benchdnn's arguments",
    "run": "run a StableHLO module on .npy or .npz files",
    "explain": "say what a layout is, and what each library calls it",
}


def _versions() -> str:
    from stridewise.codegen.emit import LLVM_VERSION
    from stridewise.codegen.target import host

    return f"stridewise {version('stridewise')}, NumPy {version('numpy')}, LLVM {LLVM_VERSION}, {host().name}"


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="stridewise",
        usage="stridewise COMMAND [-h] ...",
        epilog="commands:\n" + "\n".join(f"  {name:10}{job}" for name, job in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    parser.add_argument(
        "--version", action="store_true", help="those of stridewise, NumPy and LLVM, and the instruction set"
    )
    if list(argv[:1]) == ["--version"]:
        print(_versions())
        return 0
    command = parser.parse_args(argv[:1]).command
    try:
        status = int(importlib.import_module(f"stridewise.cli.{command}").main(list(argv[1:])))
        sys.stdout.flush()
    except Error as error:
        print(f"stridewise {command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`. What is left in the buffer must not fail again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
