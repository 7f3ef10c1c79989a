"""All that the quick tests take a share of: ``python tests/gpu/survey.py [PART ...]``.

A part is ops, cases, random or workloads. ``random=100:200`` and ``ops=add,sum`` choose within one.
Each kernel that a part compiles then goes to ptxas. With STRIDEWISE_TEST_GPU=1, the kernels run on a real device.
"""

import os
import random
import runpy
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
import small_workloads
from nvidia_tools import spills
from random_programs import Program
from simulator.driver import installed

import stridewise as sw
from stridewise.backends.cuda.job import Job
from stridewise.cli.bench.kernels import KERNELS
from stridewise.cli.check import ops

CASES = Path(__file__).parents[3] / "shared" / "cases"


def check_ops(chosen, stand_in):
    def examine(pair):
        finding = ops._examine("cuda", pair)
        assert not any(finding.faults.values()), finding.faults
        return {"passed": len(finding.faults), "declined": bool(finding.refusals["cuda"])}

    for name in chosen.split(",") if chosen else ops.OPS:
        for dtype in (dtype for dtype in ops.DTYPES if ops._is_defined(ops.OPS[name], dtype)):
            yield f"{name} {dtype}", partial(examine, (name, dtype))


def check_cases(chosen, stand_in):
    assert_same = runpy.run_path(str(CASES / "check.py"))["assert_same"]

    def check(cases, name):
        (function, args), (plain, plain_args) = cases["CASES"][name](), cases["CASES"][name]()
        compiled = sw.jit(function, backend="cuda")
        with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
            warnings.simplefilter("always")
            for _ in range(2):
                want = plain(*plain_args), plain_args
                assert_same((compiled(*args), args), want, cases.get("RTOL", {}).get(name, 1e-5))
        return {"passed on the CPU" if any(x.category is sw.FallbackWarning for x in caught) else "passed": 1}

    for cases in (runpy.run_path(str(CASES / f"{file}.py")) for file in (chosen or "hazards").split(",")):
        for name in cases["CASES"]:
            yield name, partial(check, cases, name)


def check_random(chosen, stand_in):
    for seed in range(*map(int, (chosen or "0:500").split(":"))):
        yield f"seed {seed}", partial(Program(random.Random(seed)).check, "cuda")


def check_workloads(chosen, stand_in):
    def run(name):
        shares = small_workloads.run(name, stand_in)
        print(f"{name:22} requested {shares[0]:6.2f}, by block {shares[1]:5.2f}, by launch {shares[2]:4.2f}")
        for job in (
            sw.jit(KERNELS[name].function, backend="cuda").explain(*KERNELS[name].inputs())._outcome.jobs.values()
        ):
            job.ptx()  # the kernels of the full size go to ptxas too

    for name in chosen.split(",") if chosen else KERNELS:
        yield name, partial(run, name)


def assemble(modules):
    def run(ptx):
        assert not any(spills(ptx.decode(), architecture)[0] for architecture in ("sm_80", "sm_90")), "it spills"

    return [(str(schedule), partial(run, ptx)) for ptx, schedule in modules.items()]


def tally(title, checks):
    counts = Counter()
    for name, check in checks:
        try:
            counts.update(check() or ["passed"])
        except Exception as error:
            counts["failed"] += 1
            print(f"FAILED {name}: {error!r:.300}", flush=True)
    print(f"{title}: {', '.join(f'{count} {verdict}' for verdict, count in counts.items() if count)}", flush=True)
    return counts["failed"]


def main(parts):
    failures, modules, ptx = 0, {}, Job.ptx

    def noted(job):
        modules[text := ptx(job)] = job.schedule
        return text

    on_a_gpu = os.environ.get("STRIDEWISE_TEST_GPU") == "1"
    with nullcontext() if on_a_gpu else installed() as stand_in, mock.patch.object(Job, "ptx", noted):
        for part in parts or ["ops", *["cases"] * CASES.is_dir(), "random", "workloads"]:
            name, _, chosen = part.partition("=")
            failures += tally(part, globals()[f"check_{name}"](chosen, stand_in))
    return bool(failures + tally("ptxas", assemble(modules)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
