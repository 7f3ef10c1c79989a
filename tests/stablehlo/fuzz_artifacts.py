"""Loads mutated artifacts under a cap on memory and time. Only `ModuleError` may come out, and it must say where.

python tests/stablehlo/fuzz_artifacts.py SEED COUNT FOLDER    # for the .mlirbc and .jax files under it
"""

import random
import re
import resource
import signal
import sys
from pathlib import Path

from stridewise.stablehlo import ModuleError, load

MOST_BYTES, MOST_SECONDS = 1 << 29, 2  # of data, and of CPU time for one file
# Bytecode's forms of 0, 1 and a few huge numbers; and flatbuffers' of 0, -1 and 2**31 - 1.
NUMBERS = [
    b"\1",
    b"\3",
    b"\xfe\xff",
    b"\xf0" + b"\xff" * 4,
    b"\0" + b"\xff" * 8,
    bytes(4),
    b"\xff" * 4,
    b"\xff\xff\xff\x7f",
]


def mutated(data, rng):
    """Most changes keep the length, or else the sizes of the sections would catch them at once."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = rng.randrange(8, len(data)), rng.randrange(len(data))
        near = [bytes([(data[at] + step) % 256]) for step in (2, -2, 4, 1 << rng.randrange(8))]
        new = rng.choice([*near, rng.randbytes(1), rng.choice(NUMBERS), data[other : other + rng.randint(1, 12)]])
        data[at : at + (len(new) if rng.random() < 0.95 else rng.randrange(len(data)))] = new
    return bytes(data)


def too_slow(*_):
    raise SystemExit(f"one file took more than {MOST_SECONDS} s")


def main(seed, count, folder):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGVTALRM, too_slow)
    paths, loaded = sorted(path for path in folder.rglob("*") if path.suffix in (".mlirbc", ".jax")), 0
    for number in range(seed, seed + count):
        rng = random.Random(number)
        data = mutated((path := rng.choice(paths)).read_bytes(), rng)
        signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
        try:
            load(data)
            loaded += 1
        except BaseException as error:
            if not (isinstance(error, ModuleError) and re.match(r"<bytes>:byte \d+: \S", str(error))):
                error.add_note(f"with the seed {number}, from {path}")
                raise
    print(f"{loaded} loaded, and {count - loaded} were refused")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
