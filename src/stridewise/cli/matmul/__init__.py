"""`stridewise matmul`: check or time matrix products, given the arguments of oneDNN's benchdnn."""

from stridewise.cli.matmul.arguments import Case, read_cases
from stridewise.cli.matmul.fields import Unsupported
from stridewise.cli.matmul.run import check, seconds
from stridewise.cli.tally import Tally, Verdict, with_progress

HELP = """\
usage: stridewise matmul [--matmul] [OPTION | PROBLEM]...

Check or time matrix products. The arguments are those of benchdnn's matmul driver.

A PROBLEM is SRC:WEI, such as 3x20:20x4 or 2x3x20:1x20x4_n"name". An option holds for the problems after it.
Those from --dt on take comma lists, and every combination is run.

  --mode=C|P                   check against a float64 formula (the default), or time
  --batch=FILE                 read arguments from a file
  --match=REGEX                run only the problems whose line matches
  --start=N                    run only the problems from number N on
  --reset                      put --match and the options below back to their defaults
  --dt=SRC[:WEI:DST]           f64, f32, f16, bf16, f8_e4m3, f8_e5m2, f4_e2m1, s32, s8, u8, s4 or u4
  --stag, --wtag, --dtag=TAG   a plain or blocked tag, or any (which packs the weights)
  --strides=SRC:WEI:DST        in elements, such as 8x1::16x1
  --bia-dt=TYPE, --bia_mask=N  a bias; bit i of the mask is axis i
  --attr-scales=...            such as src:common:0.5+wei:per_ocic:f16:32x1+dst:mx:e8m0:1x32
  --attr-zero-points=...       such as src:common:128+dst:per_dim_1
  --attr-post-ops=...          such as sum:0.5+relu+add:f32:per_oc
  --attr-dropout=P[:SEED]      zeroes that share of the product, before the post-ops

benchdnn's other options are accepted. Those that pick an implementation, allow less precision or offer a shortcut
change nothing. A feature that is lacking, such as --encoding, skips its problems with that reason.

exit status: 0, 1 if a problem failed, 2 for bad input"""


def main(argv: list[str]) -> int:
    if "-h" in argv or "--help" in argv:
        print(HELP)
        return 0
    tally = Tally()
    for case in with_progress(read_cases(argv)):
        verdict, detail = _outcome(case)
        tally.add(verdict, f"{case.number}:{verdict.upper()}{f' ({detail})' * bool(detail)} {case.line}")
    return tally.close()


def _outcome(case: Case) -> tuple[Verdict, str]:
    if isinstance(case.problem, Unsupported):
        return "skipped", str(case.problem)
    try:
        if case.timed:
            each = seconds(case.problem)
            return "passed", f"{1e3 * each:.4g} ms, {case.problem.operations / each / 1e9:.1f} GFLOP/s"
        fault = check(case.problem)
    except MemoryError:
        fault = "there is not enough memory"
    return ("failed", fault) if fault else ("passed", "")
