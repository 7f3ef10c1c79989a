"""The answers recorded from libggml, nvFuser and oneDNN, in ../shared."""

import dataclasses
import json
from pathlib import Path

import pytest

from stridewise.layout import nvfuser
from stridewise.layout.formats import BLOCK_TYPES, element_type
from stridewise.layout.ggml import GgmlTensor
from stridewise.layout.layout import Layout
from stridewise.layout.onednn import parse_tag

DATA = Path(__file__).parents[3] / "shared" / "conformance"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared is absent")


def rows(name, count):
    found = [json.loads(line) for line in (DATA / name).read_text().splitlines()]
    assert len(found) == count
    return found


def as_json(value):
    return json.loads(json.dumps(value))


def tensor(row):
    return Layout.from_ggml(row["type"], row["ne"], row["nb"]).to_ggml()


def test_ggml_types():
    types = json.loads((DATA / "ggml/types.json").read_text())
    for name, row in types.items():
        ours = Layout.from_ggml(name, [row["blck_size"]]).to_ggml()
        assert (ours.type, ours.blck_size, ours.nbytes()) == (name, row["blck_size"], row["type_size"])
    assert {row.name for row in BLOCK_TYPES.values()} - types.keys() == {"q2_0"}  # newer than the recorded libggml


def test_ggml_layouts_under_both_rules():
    for row in rows("ggml/layouts.jsonl", 1500):
        ours = tensor(row)
        assert (list(ours.ne), list(ours.nb)) == (row["ne"], row["nb"])
        assert ours.answers() == row["lib"], row
        assert ours.answers("pr7857") == row["lib"] | row.get("pr7857", {}), row


def test_ggml_permutations_are_found_again():
    permuted = [row for row in rows("ggml/layouts.jsonl", 1500) if row.get("made", {}).get("op") == "permute"]
    assert permuted
    for row in permuted:
        dense = Layout.from_ggml(row["type"], row["made"]["base_ne"])
        ours = Layout.from_ggml(row["type"], row["ne"], row["nb"])
        assert (ours.extent, ours.overlaps) == (dense.extent, False), row


def test_ggml_pairs():
    for row in rows("ggml/pairs.jsonl", 500):
        # Not through a Layout, which refuses the rows whose ne is no whole number of blocks.
        a, b = (GgmlTensor(element_type(it["type"]), tuple(it["ne"]), tuple(it["nb"])) for it in (row["a"], row["b"]))
        for question in ("can_repeat", "are_same_stride", "are_same_shape"):
            assert getattr(a, question)(b) == row[question], row


def descriptor(**args):
    found = nvfuser.compute_tensor_descriptor(**args)
    return {"contiguity": found.contiguity, "stride_order": found.stride_order}


NVFUSER = {
    "compute_tensor_descriptor": descriptor,
    "expanded": lambda **args: {"expanded": nvfuser.Descriptor(**args).expanded},
    "contiguity_vector": lambda **args: {"contiguity": nvfuser.contiguity_vector(**args)},
    "builder_sizes": lambda **args: {"shape": nvfuser.builder_sizes(**args)},
    "verify_shape": lambda **args: nvfuser.verify_shape(**args) or {},
    "check_stride_order": lambda **args: {"wrapped": nvfuser.check_stride_order(**args)},
}


def test_nvfuser_descriptors():
    for row in rows("nvfuser/descriptors.jsonl", 605):
        if "error" in row:
            with pytest.raises(nvfuser.NvFuserError) as caught:
                NVFUSER[row["fn"]](**row["args"])
            assert caught.value.code == row["error"], row
            continue
        assert as_json(NVFUSER[row["fn"]](**row["args"])) == row["expect"], row
        if row["fn"] == "compute_tensor_descriptor":
            ours = Layout.from_torch(row["args"]["sizes"], row["args"]["strides"]).to_nvfuser()
            assert ours == nvfuser.compute_tensor_descriptor(**row["args"]), row


def test_onednn_tags():
    for row in rows("onednn/tags.jsonl", 269):
        layout = Layout.from_onednn(row["dims"], row["dtype"], row["tag"])
        ours = as_json(dataclasses.asdict(layout.to_onednn()))
        assert Layout.from_onednn(row["dims"], row["dtype"], ours.pop("tag")) == layout, row
        assert ours == {key: row[key] for key in ours}, row
        assert str(parse_tag(row["tag"], layout.ndim)) == row["canonical"]
        assert layout.extent == row["size_bytes"]
        offsets = layout.offsets()
        for index, offset in row.get("offsets", ()):
            assert layout.offset_of(index) == offsets[tuple(index)] == offset * layout.dtype.itemsize, row
