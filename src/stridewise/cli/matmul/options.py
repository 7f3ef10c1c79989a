"""benchdnn's options, by what they do here."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches

from stridewise.cli.matmul.fields import Unsupported
from stridewise.errors import Error

# Each takes a comma list, and there is a problem for every combination. An empty value is the default.
LISTED = (
    *("dt", "stag", "wtag", "dtag", "strides", "encoding", "grouped", "bia-dt", "bia_mask", "runtime_dims_masks"),
    *("attr-scales", "attr-zero-points", "attr-precomputed-reductions", "attr-post-ops", "attr-dropout"),
    *("attr-fpmath", "attr-acc-mode", "attr-rounding-mode", "attr-scratchpad", "attr-deterministic"),
)
GLOBAL = ("mode", "engine", "start", "cold-cache", "buffer-prefix")  # which --reset leaves alone
ACTIONS = ("batch", "match", "reset")
# There is one implementation, which takes any tag, and the report has one form.
IGNORED = (
    *("matmul", "impl", "skip-impl", "global-impl", "global-skip-impl", "check-ref-impl", "attr-same-pd-check"),
    *("allow-enum-tags-only", "cpu-isa-hints", "ctx-init", "ctx-exe", "mem-check", "memory-kind", "stream-kind"),
    *("execution-mode", "num-streams", "mode-modifier", "fast-ref", "fast-ref-gpu", "repeats-per-prb"),
    *("fix-times-per-prb", "max-ms-per-prb", "perf-template", "canonical", "summary", "verbose"),
)
FLAGS = ("matmul", "reset")

_BOOL = "true|false|0|1"
_ROUNDING = "(dst|diff_src|diff_weights):(environment|stochastic)"
_FORMS = {
    "runtime_dims_masks": (r"\d*(:\d*)?", "a mask, or SRC_MASK:WEI_MASK"),
    "attr-fpmath": (rf"(strict|f32|f16|bf16|tf32|any)(:({_BOOL}))?", "strict, f16, bf16, tf32 or any"),
    "attr-acc-mode": ("strict|relaxed|any|f32|s32|f16", "strict, relaxed, any, f32, s32 or f16"),
    "attr-rounding-mode": (rf"{_ROUNDING}(\+{_ROUNDING})*", "dst:environment or dst:stochastic"),
    "attr-scratchpad": ("library|user", "library or user"),
    "attr-deterministic": (_BOOL, "true or false"),
    "mode": ("cp|[cpfsbril]", "C to check, P to time, or another of benchdnn's letters"),
    "engine": (r"(cpu|gpu)(:\d+)?", "cpu or gpu"),
    "start": (r"\d{1,18}", "the number of a problem"),
}


def split(word: str) -> tuple[str, str]:
    """An option's name and value."""
    if re.fullmatch(r"-v\d+", word):
        return "verbose", word[2:]
    given, equals, value = word.partition("=")
    name, known = given.removeprefix("--").lower().replace("bia_dt", "bia-dt"), (*LISTED, *GLOBAL, *ACTIONS, *IGNORED)
    if name not in known:
        hints = [f"did you mean --{close}?" for close in get_close_matches(name, known, 1, 0.7)]
        raise Error(f"unknown option {given!r}; {hints[0] if hints else 'see stridewise matmul --help'}")
    if bool(equals) == (name in FLAGS):
        raise Error(f"--{name} takes no value" if equals else f"--{name} needs a value, as in --{name}=VALUE")
    pattern, form = _FORMS.get(name, (".*", ""))
    for each in value.split(",") if name in LISTED else [value]:
        if each and not re.fullmatch(pattern, each, re.IGNORECASE | re.DOTALL):
            raise Error(f"--{name} takes {form}, not {each!r}")
    return name, value


def is_timed(options: Mapping[str, str]) -> bool:
    return options.get("mode") in ("p", "f", "s")


def check_supported(options: Mapping[str, str]) -> None:
    lacking = {
        "sparse encodings": options.get("encoding", "").strip(":"),
        "grouped products": options.get("grouped"),
        "stochastic roundings": "stochastic" in options.get("attr-rounding-mode", ""),
        "GPU engines": options.get("engine", "").startswith("gpu"),
        "buffers from files": options.get("buffer-prefix"),
        "cold caches": is_timed(options) and options.get("cold-cache", "") not in ("", "none"),
    }
    for feature, is_wanted in lacking.items():
        if is_wanted:
            raise Unsupported(f"{feature} are not supported")
    if options.get("mode") == "l":
        raise Unsupported("only listed")
