"""`stridewise check`: run self-checking StableHLO files, or with no path check each op against NumPy."""

import argparse
import importlib

from stridewise.backends.table import BACKENDS


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="stridewise check",
        description="Run self-checking StableHLO files. With no path, check each op against NumPy on this machine.",
        epilog="exit status: 0, 1 if a check failed, 2 for bad input",
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a .mlir file, or a folder of them")
    parser.add_argument("--backend", choices=BACKENDS, default="cpu", help="default: cpu")
    parser.add_argument("--op", action="append", default=[], metavar="NAME", help="with no path: only these ops")
    options = parser.parse_args(argv)
    if options.paths and options.op:
        parser.error("--op takes no paths")
    kind = importlib.import_module(f"{__name__}.{'files' if options.paths else 'ops'}")
    return int(kind.run(options.paths or options.op, options.backend))
