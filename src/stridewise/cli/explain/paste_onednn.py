"""Read oneDNN's ways of writing a tensor: `20x4 f32 BA16a64b`, and the descriptors in its verbose log."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import element_type, find_type
from stridewise.layout.layout import Layout

# src_f32::blocked:ab:f0 in older logs, src:f32:a:blocked:ab:8x1:f0 in newer ones
DESCRIPTOR = re.compile(
    r"(?<![\w:])(?P<head>\w+(?::\w+)?):[apo0]*:(?P<kind>blocked|any|opaque|sparse|wino|rnn_packed):(?P<tag>\w*)"
    r"(?::(?P<strides>\d+(?:x\d+)*)\b)?(?::+(?P<flags>f\w+))?(?::\w+)*",
    re.IGNORECASE,
)
_DIMS = r"-?\d{1,19}(?:x-?\d{1,19})*"
_TYPE = r"(?:(\w+?)[_:])??((?:f[48]_)?[a-z0-9]+)"
_RNN_AXES = {
    **{"src_layer": "t mb slc", "src_iter": "l d mb sic", "src_iter_c": "l d mb dhc", "attention": "t mb 1"},
    **{"dst_layer": "t mb dlc", "dst_iter": "l d mb dic", "dst_iter_c": "l d mb dhc", "bias": "l d biases dhc"},
    **{"wei_layer": "l d slc g dhc", "wei_iter": "l d sic g dhc", "wei_peephole": "l d 3 dhc"},
    **dict.fromkeys(("wei_proj", "wei_projection"), "l d dhc dic"),
}


class Read(NamedTuple):
    layout: Layout
    notes: Sequence[str]
    tag: str


def short(text: str) -> Read | None:
    """Dims, a type and a tag, in any order. None if there are no dims."""
    words = re.findall(r"[^\s,;:\"']+", re.sub(r"(?<=\d)\s?[xX]\s?(?=-?\d)", "x", text))
    found = [word for word in words if re.fullmatch(_DIMS, word)]
    if len(found) != 1 or len(words) > 3:
        return None
    words.remove(found[0])
    if len(words) == 2 and find_type(words[1]) is not None and find_type(words[0]) is None:
        words.reverse()
    if not words:
        raise LayoutError(f"found no type or tag: write them after the dims, as in {found[0]} f32 abx")
    dtype, tag = element_type(words[0]), words[1] if len(words) > 1 else "abx"
    notes = [] if len(words) > 1 else ["No tag was given, so the tensor is taken to be dense and row-major."]
    return Read(Layout.from_onednn(_numbers(found[0]), dtype, _plain(tag)), notes, _plain(tag))


def verbose(text: str, argument: str | None) -> Read:
    """The first tensor of a log line, or the one called `argument`. A lone descriptor needs its dims beside it."""
    if len(re.findall(r"_verbose\b", text, re.IGNORECASE)) > 1:
        raise LayoutError("found several lines of the verbose log: paste one at a time")
    found: dict[str, tuple[str, re.Match[str]]] = {}
    for match in DESCRIPTOR.finditer(text):
        head = re.fullmatch(_TYPE, match["head"].lower())
        name, dtype = (head[1] or "src", head[2]) if head else ("src", match["head"])
        found[name if name not in found else f"{name}{len(found)}"] = dtype, match
    name = argument or next(iter(found))
    if name not in found:
        raise LayoutError(f"this line has no tensor {name!r}: it has {', '.join(found)}")
    dtype, match = found[name]
    if match["kind"].lower() != "blocked":
        raise LayoutError(f"{name} has the format kind {match['kind']!r}, which does not say where its elements lie")
    tag = _plain(match["tag"])
    dims = _dims_of(
        name, len(re.split(r"\d", tag)[0]), DESCRIPTOR.sub(" ", text).lower(), match["flags"] or "", list(found)
    )
    strides = _numbers(match["strides"].lower()) if match["strides"] else None
    notes = [f"This is {name}. Choose among {', '.join(found)} with --arg."] if len(found) > 1 else []
    if not (match["flags"] or "f0").lower().startswith("f0"):
        notes.append("Its flags ask for extra data after the elements, which the sizes here leave out.")
    return Read(Layout.from_onednn(dims, dtype, tag, strides), notes, tag)


def _dims_of(name: str, rank: int, text: str, flags: str, names: Sequence[str]) -> list[int]:
    """A tensor's dims, from the line's problem description."""
    role = name.removeprefix("diff_")[:3]
    words = re.split(r"[\s,]+", re.sub(r"(?<=\d)\s?x\s?(?=\d)", "x", text))
    if problem := next((word for word in words if re.fullmatch(r"(g\d+)?mb\d+(_?[a-z]+-?\d{1,19})+", word)), None):
        return _convolution_dims(role, rank, {key: int(n) for key, n in re.findall(r"([a-z]+)(-?\d{1,19})", problem)})
    if problem := next((word for word in words if re.fullmatch(r"l\d+t\d+mb\d+(_?[a-z]+\d{1,19})+", word)), None):
        return _rnn_dims(name, text, {key: int(n) for key, n in re.findall(r"([a-z]+)(\d{1,19})", problem)})
    problems = [word for word in words if re.fullmatch(rf"{_DIMS}(:{_DIMS})*", word)]
    if not problems:
        if "_verbose" in text:
            raise LayoutError(
                f"can't tell the dims of {name} from this line: paste its descriptor alone, with its dims"
            )
        raise LayoutError(
            "a verbose descriptor has no dims of its own: add them, like 2x16x7x7, or paste the whole line"
        )
    shapes = [_numbers(dims) for dims in max(problems, key=lambda word: "x" in word).split(":")]
    if len(shapes) == 1:
        return shapes[0]
    source, weights = shapes[:2]
    if ("matmul" in words or "wei" in names or role == "wei") and len(source) == len(weights) > 1:
        result = [b if a == 1 else a for a, b in zip(source[:-2], weights)] + [source[-2], weights[-1]]
        known = {"src": source, "wei": weights, "dst": result}
        if mask := re.search(r"mask(\d{1,4})", flags):
            known["bia"] = [size if int(mask[1]) >> axis & 1 else 1 for axis, size in enumerate(result)]
        if role in known:
            return known[role]
    elif role != "dst" and names.index(name) < len(shapes):
        return shapes[names.index(name)]
    elif role == "dst" and len(shapes) == len(names) > 1:
        return shapes[-1]
    raise LayoutError(f"can't tell the dims of {name} from this line: paste its descriptor alone, with its dims")


def _convolution_dims(role: str, rank: int, sizes: dict[str, int]) -> list[int]:
    """From `mb2_ic3oc16_ih7oh7kh3...`, which inner products, pooling and normalisation use too."""

    def spatial(prefix: str) -> list[int]:
        return [sizes.get(prefix + axis, sizes["i" + axis]) for axis in "dhw" if "i" + axis in sizes]

    if "ic" not in sizes or role not in ("src", "dat", "wei", "bia", "dst"):
        raise LayoutError("can't tell this tensor's dims from the line: paste its descriptor alone, with its dims")
    inputs, outputs, groups = sizes["ic"], sizes.get("oc", sizes["ic"]), max(sizes.get("g", 1), 1)
    if role == "wei":
        grouped = rank == 3 + len(spatial("k"))
        return [*([groups, outputs // groups, inputs // groups] if grouped else [outputs, inputs]), *spatial("k")]
    if role == "dst":
        return [sizes["mb"], outputs, *(spatial("o") if rank > 2 else [])]
    return [outputs] if role == "bia" else [sizes["mb"], inputs, *spatial("i")]


def _rnn_dims(name: str, text: str, sizes: dict[str, int]) -> list[int]:
    """From `l1t10mb12sic16slc16dhc16dic16`, and the cell and the direction that the line names."""
    gates = 4 if "lstm" in text else 3 if "gru" in text else 1
    sizes = {"d": 1 + ("bidirectional" in text), "g": gates, "biases": gates + ("lbr" in text), "1": 1, "3": 3} | sizes
    sizes.setdefault("dic", sizes.get("dhc", 0))
    sizes["dlc"] = sizes["dic"] * (1 + ("concat" in text))
    axes = _RNN_AXES.get(name.removeprefix("diff_").replace("weights", "wei"), "?").split()
    if not sizes.keys() >= set(axes):
        raise LayoutError(f"can't tell the dims of {name} from this line: paste its descriptor alone, with its dims")
    return [sizes[axis] for axis in axes]


def _numbers(dims: str) -> list[int]:
    if not re.fullmatch(_DIMS, dims):
        raise LayoutError(f"{dims[:40]!r} has a number that does not fit in 64 bits")
    return [int(word) for word in dims.split("x")]


def _plain(tag: str) -> str:
    """Capitals mean something only beside blocks, so NHWC is nhwc."""
    return tag.lower() if tag.isalpha() and tag.isupper() else tag
