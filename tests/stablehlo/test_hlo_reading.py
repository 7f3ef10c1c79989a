"""Reading text: every spelling of a constant, and what broken or enormous modules do."""

import random
import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from fenced_memory import fenced_allocations
from hlo_samples import BRANCHES, LAYERS, SCAN
from hlo_text import BF16, F8, I4, f32, i32, listed, one_op, results_of, type_of, whole

from stridewise.stablehlo import ModuleError, load


def constant(spelling, of):
    return f"func.func @main() -> {of} {{\n%0 = stablehlo.constant dense<{spelling}> : {of}\nreturn %0 : {of}\n}}"


@pytest.mark.parametrize(
    ("spelling", "want"),
    [
        ("[[1, -2], [0x10, 4]]", i32([[1, -2], [16, 4]])),
        ("7", i32([7, 7])),
        ("[255, -1]", np.int8([-1, -1])),
        ("[1.5e+00, 0x7F800000, -0.0] ", f32([1.5, np.inf, -0.0])),
        ('"0x0000803F00000040"', f32([1, 2])),
        ('"0x0000803F"', f32([1, 1])),
        ('"0x05"', np.array([True, False, True])),
        ("[true, // a comment\n false]", np.array([True, False])),
        ("[(1.0, -2.0)]", np.array([1 - 2j])),
        ("0x3F80", np.array([1, 1], BF16)),
        ("[0.5, 448.0]", np.array([0.5, 448], F8)),
        ("[-8, 7]", np.array([-8, 7], I4)),
        ("", f32([])),
    ],
)
def test_dense(spelling, want):
    [got] = results_of(constant(spelling, type_of(want)), [], compiled=False)
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def test_a_file_with_crlf_and_a_bom(tmp_path):
    (path := tmp_path / "scan.mlir").write_bytes(b"\xef\xbb\xbf" + SCAN.replace("\n", "\r\n").encode())
    for source in (path, str(path), path.read_bytes(), path.read_bytes().decode()):
        assert load(source)(f32([[1, 2, 3]]))[0].tolist() == [1, 12, 23]
    with pytest.raises(ModuleError, match=re.escape(f"{path}:8: n is 0")):
        load(path)(whole(0, 3))


def test_a_missing_file():
    with pytest.raises(ModuleError, match=r"can't read nowhere\.mlir: No such file"):
        load("nowhere.mlir")


X = whole(2, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCAN.replace("%j = stablehlo.add %i,", "%j = stablehlo.add %k,"), "26: %k is not defined"),
        (SCAN.replace("add %i, %one", "add %i %one"), "26: expected ':', found '%one"),
        (SCAN.replace("@plus(%sum, %row)", "@plus(%sum, %row"), r"22: expected ',' or '\)'"),
        (one_op("select", [np.bool_(X), X[0, 0], X], [X]), "2: select: the shapes must agree"),
        (SCAN.replace("} do {", "} {"), "19: expected 'do'"),
        (SCAN.replace("@shape_assertion", "@launch"), "8: unknown custom call @launch"),
        (SCAN.replace("call @plus", "call @minus"), "22: there is no function @minus"),
        (
            BRANCHES.replace(
                "stablehlo.multiply %x, %x : tensor<2xf32>", "call @square(%x) : (tensor<2xf32>) -> tensor<2xf32>"
            ),
            "20: this function calls itself",
        ),
        (one_op("frobnicate", [X], [X]), "2: unknown op frobnicate"),
        (one_op("add", [X, X.T], [X]), r"2: add: the shapes must agree, but are \[2, 3\] and \[3, 2\]"),
        (one_op("and", [X, X], [X]), "2: and: it takes booleans or .* not f32"),
        (one_op("negate", [X], [X.T]), "2: negate: result 0 is a tensor<2x3xf32>, but is declared a tensor<3x2xf32>"),
        (one_op("reshape", [X], [X[0]]), "2: reshape: the numbers of elements"),
        (one_op("transpose", [X], [X], f"permutation = {listed([0, 0])}"), "2: transpose: permutation must not repeat"),
        (one_op("broadcast_in_dim", [X], [X], f"broadcast_dimensions = {listed([1, 0])}"), "2: broadcast_in_dim: dim"),
        (one_op("dynamic_slice", [X[0], i32(0)], [whole(4)], f"slice_sizes = {listed([4])}"), "2: .* must fit"),
        (
            one_op("slice", [X[0]], [X[0]], "start_indices = [1], limit_indices = [4], strides = [1]"),
            "2: .*4 is greater",
        ),
        (one_op("recv", [], [X]), "2: recv needs several processes"),
        (constant("[1, 2]", "tensor<3xi32>"), "2: this is not a tensor<3xi32>"),
        (constant("300", "tensor<i8>"), "2: .*does not fit in i8"),
        (constant("0.0", "tensor<1000000000x1000000xf32>"), "2: .*too large to allocate"),
        ("func.func @main(%a: " + "tuple<" * 100_000, "1: this is nested more than 64 deep"),
        ("module {" * 100_000, "1: this is nested more than 64 deep"),
        ("", "1: there is no function @main"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_an_error_names_its_line_and_cause(text, message):
    with pytest.raises(ModuleError, match=f"^<text>:{message}"):
        load(text)


def test_calls_that_double_at_each_level_are_refused():
    text = "func.func @f0() { return }\n"
    for i in range(1, 50):
        text += f"func.func @f{i}() {{ {f'call @f{i - 1}() : () -> () ' * 2} return }}\n"
    with pytest.raises(ModuleError, match="more than 1,000,000 operations"):
        load(text.replace("@f49", "@main"))


def test_branches_may_nest_nearly_to_the_limit():
    text = ""
    for depth in range(30):
        inner = f"%r{depth - 1}" if depth else "%x"
        text = f'%r{depth} = "stablehlo.case"(%x) ({{ {text} stablehlo.return {inner} : !i }}) : (!i) -> !i'
    assert load(f"!i = tensor<i32> func.func @main(%x: !i) -> !i {{ {text} return %r29 : !i }}")(7) == 7


@pytest.mark.parametrize(
    "spell", [lambda x: f'"0x{x.tobytes().hex()}"', lambda x: str(x.tolist())], ids=["hex", "text"]
)
def test_loading_takes_under_three_times_the_size_of_the_file(tmp_path, spell):
    weights = np.random.default_rng(0).standard_normal((200, 1000), np.float32)
    (path := tmp_path / "large.mlir").write_text(constant(spell(weights), type_of(weights)))
    load(SCAN)
    tracemalloc.start()
    model = load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * path.stat().st_size
    np.testing.assert_array_equal(model(), weights)


TOKEN = re.compile(r"[%@]?[A-Za-z_][\w.]*|%\d+|\d+|\S")
NUMBERS = ["0", "1", "2", "3", "-1", "64", "4611686018427387904", "99999999999999999999", "1.5", "?"]


def mutated(text, rng):
    for _ in range(rng.randint(1, 2)):
        tokens = list(TOKEN.finditer(text))
        old = rng.choice(tokens)
        alike = NUMBERS if old[0].isdigit() else [new[0] for new in tokens if new[0][0] == old[0][0]]
        new = rng.choice([rng.choice(alike)] * 5 + ["", rng.choice(tokens)[0], chr(rng.randrange(256))])
        text = text[: old.start()] + new + text[old.end() :]
    return text


@pytest.mark.parametrize("text", [SCAN, BRANCHES, LAYERS], ids=["scan", "branches", "layers"])
def test_a_mutated_module_loads_or_raises_our_error(text):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        try:
            load(mutated(text, rng))
        except ModuleError:
            refused += 1
    assert 0 < refused < 300


def test_no_number_in_a_module_leads_outside_a_buffer():
    """With every size dynamic, the declared types catch nothing: only the ops' own constraints do."""
    text = re.sub(r"\d+x(?=[\dx]*f32)", "?x", LAYERS).replace("> : tensor<?x?x?x?xf32>", "> : tensor<1x1x2x1xf32>")
    text = text.replace("(tensor<?x?x?x?xf32>, tensor<?x?x?x?xf32>)", "(tensor<?x?x?x?xf32>, tensor<1x1x2x1xf32>)")
    text = re.sub(r"(%1 = .*-> |%2 = .*: \()tensor<\?x\?xf32>", r"\1tensor<2x5xf32>", text)
    numbers, rng, ran = list(re.finditer(r"(?<=[ \[:])\d(?=[\],:>])", text)), random.Random(0), 0
    for number in rng.choices(numbers, k=60):
        changed = text[: number.start()] + rng.choice(NUMBERS[:7]) + text[number.end() :]
        with suppress(ModuleError), fenced_allocations():
            args = whole(1, 4, 4, 2), i32([[2**31 - 1], [-(2**31)], [1]])
            np.testing.assert_array_equal(load(changed)(*args), load(changed, backend="reference")(*args))
            ran += 1
    assert 5 < ran < 60
