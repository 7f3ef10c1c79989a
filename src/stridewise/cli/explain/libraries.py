"""What each library calls a layout: as facts, and as lines of a report."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from stridewise.layout.checks import LayoutError
from stridewise.layout.formats import PackedType
from stridewise.layout.layout import Layout
from stridewise.layout.onednn import parse_tag

Facts = dict[str, Any]


def library_facts(layout: Layout, tag: str | None = None) -> Facts:
    """An object for each library, or None for it and the reason under `inexpressible`."""
    spellers: dict[str, Callable[[], Facts]] = {
        "numpy": lambda: _numpy(layout),
        "torch": lambda: dict(zip(("size", "stride"), layout.to_torch())),
        "ggml": lambda: _ggml(layout),
        "nvfuser": lambda: _nvfuser(layout),
        "onednn": lambda: _onednn(layout, tag),
    }
    facts: Facts = dict.fromkeys(spellers)
    reasons = {}
    for library, spell in spellers.items():
        try:
            facts[library] = spell()
        except LayoutError as error:
            reasons[library] = str(error)
    return facts | {"inexpressible": reasons}


def _numpy(layout: Layout) -> Facts:
    if layout.blocks:
        raise LayoutError("NumPy can't describe blocks with one stride for each axis")
    flags = {
        "c_contiguous": layout.is_contiguous,
        "f_contiguous": layout.permute(range(layout.ndim)[::-1]).is_contiguous,
    }
    return {"shape": layout.shape, "strides": layout.strides, **flags}


def _ggml(layout: Layout) -> Facts:
    tensor = layout.to_ggml()
    older = {f"is_contiguous_{n}": tensor.is_contiguous(n, "pr7857") for n in (1, 2)}
    return {"type": tensor.type, "ne": tensor.ne, "nb": tensor.nb, **tensor.answers(), "pr7857": older}


def _nvfuser(layout: Layout) -> Facts:
    found = layout.to_nvfuser()
    return {
        **dict(zip(("sizes", "strides"), layout.to_torch())),
        "shape": layout.to_nvfuser(static_sizes=False).shape,
        "contiguity": found.contiguity,
        "stride_order": found.stride_order,
        "expanded": found.expanded,
    }


def _onednn(layout: Layout, tag: str | None) -> Facts:
    found = layout.to_onednn()
    canonical = str(parse_tag(tag, layout.ndim)) if tag and found.tag else found.tag
    corners = (
        {tuple(min(i, size - 1) for size in layout.shape) for i in (0, 1, max(layout.shape))} if layout.size else set()
    )
    return dataclasses.asdict(found) | {
        "tag": (tag or canonical) if canonical else None,
        "canonical": canonical,
        "offsets": [(index, _element_offset(layout, index)) for index in sorted(corners)],
    }


def _element_offset(layout: Layout, index: tuple[int, ...]) -> int:
    items = (layout.offset_of(index) - layout.offset) // layout.dtype.itemsize
    return 2 * items + index[layout.blocks[-1].axis] % 2 if isinstance(layout.dtype, PackedType) else items


def library_words(facts: Facts) -> Iterator[str]:
    rows: dict[str, tuple[str, Callable[[Facts], Iterator[str]]]] = {
        "numpy": ("NumPy", _numpy_words),
        "torch": ("PyTorch", lambda it: iter([f"size={it['size']} stride={it['stride']}"])),
        "ggml": ("ggml", _ggml_words),
        "nvfuser": ("nvFuser", _nvfuser_words),
        "onednn": ("oneDNN", _onednn_words),
    }
    for key, (name, words) in rows.items():
        lines = words(facts[key]) if facts[key] else [f"({facts['inexpressible'][key].removeprefix(name + ' ')})"]
        yield from (f"{name if i == 0 else '':9}{line}" for i, line in enumerate(lines))


def _numpy_words(it: Facts) -> Iterator[str]:
    orders = " and ".join(order for order in "CF" if it[f"{order.lower()}_contiguous"])
    verdict = f"contiguous in {orders} order" if orders else "not contiguous"
    yield f"shape={it['shape']} strides={it['strides']}, {verdict}"


def _ggml_words(it: Facts) -> Iterator[str]:
    yield f"{it['type']} ne = {list(it['ne'])} nb = {list(it['nb'])}, nbytes = {it['nbytes']}"
    for answer in (True, False):
        if names := [
            key for key, value in it.items() if value is answer and key not in ("is_contiguous_0", "is_empty")
        ]:
            yield f"{'true' if answer else 'false'}: {', '.join(names)}"
    for key, older in it["pr7857"].items():
        if older != it[key]:
            yield f"by the rule of PR 7857, which skips every size-1 dim, {key} is {str(older).lower()}"


def _nvfuser_words(it: Facts) -> Iterator[str]:
    yield " ".join(f"{key}={list(it[key])}" for key in ("shape", "contiguity", "stride_order"))
    if any(it["expanded"]):
        yield f"expanded={list(it['expanded'])}"


def _onednn_words(it: Facts) -> Iterator[str]:
    dims, padded, strides = ("x".join(map(str, it[key])) for key in ("dims", "padded_dims", "strides"))
    tag = "matches no tag"
    if it["canonical"]:
        names = parse_tag(it["canonical"], len(it["dims"])).names()
        tag = it["canonical"] + (f" ({', '.join(names)})" if names else "")
    padding = f", padded to {padded}" if padded != dims else ""
    yield f"{dims} {it['dtype']} {tag}{padding}, strides {strides}, {it['size_bytes']} bytes"
