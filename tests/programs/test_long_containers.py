"""A long list, tuple or dict costs a call only the items that the function reads, and still acts as the real one."""

import numpy as np
import pytest
from judge import judge

import stridewise as sw

x = np.arange(4.0)
LONG = {
    "numbers": lambda: [n / 2 for n in range(50)],
    "arrays": lambda: [x + n for n in range(50)],
    "tuple": lambda: tuple(range(50)),
    "dict": lambda: {n: n / 2 for n in range(-25, 25)},
}


def guards(compiled, *args):
    return len(compiled.explain(*args)._outcome.plan.program.guards)


@pytest.mark.parametrize("make", LONG.values(), ids=LONG)
def test_only_what_is_read_is_guarded_and_it_is_read_anew(make):
    compiled, items = sw.jit(lambda x, items: x * items[3] + items[-1], strict=True), make()
    assert guards(compiled, x, items) < 40
    for value in 7, 2.5, x + 1:
        if type(items) is tuple:
            items = (*items, value)
        else:
            items[-1] = value
        np.testing.assert_array_equal(compiled(x, items), x * items[3] + value)


def test_a_key_may_come_and_go():
    table = {f"k{n}": n for n in range(30_000)}

    def f(x):
        return x * table.get("scale", 1) + ("shift" in table) + len(table)

    compiled = sw.jit(f, strict=True)
    for change in {}, {"scale": 3}, {"shift": None}, {"scale": 4}:
        table |= change
        np.testing.assert_array_equal(compiled(x), f(x))
    del table["scale"]
    np.testing.assert_array_equal(compiled(x), f(x))


def overwrite(x, items):
    first = items[0]
    if not isinstance(items, tuple):
        items[0] = 9
    return x * first + items[0]


def match(x, items):
    match items:
        case [first, *_] | {0: first}:
            return x + first


@pytest.mark.parametrize("make", LONG.values(), ids=LONG)
@pytest.mark.parametrize(
    "function",
    [
        overwrite,
        match,
        lambda x, items: x + sum(items),
        lambda x, items: x + (type(items) is list) + 2 * isinstance(items, dict) + 4 * bool(items),
        lambda x, items: x + len(str(items)[:3] if isinstance(items, dict) else [*items]),
        lambda x, items: x * ({} | items)[4] if isinstance(items, dict) else x * np.stack(items[:2] * 2).sum(),
    ],
)
def test_other_uses_see_the_whole(function, make):
    ours, theirs = make(), make()
    np.testing.assert_array_equal(sw.jit(function)(x, ours), function(x, theirs))
    np.testing.assert_equal(ours, theirs)


def test_long_sequences_are_arrays_to_numpy():
    judge(
        lambda x, rows, numbers: np.stack(rows) * x + np.array(numbers)[:, None], x, LONG["arrays"](), LONG["tuple"]()
    )


@pytest.mark.parametrize("make", LONG.values(), ids=LONG)
@pytest.mark.filterwarnings("ignore::stridewise.FallbackWarning")
def test_a_missing_item_raises(make):
    with pytest.raises(LookupError):
        sw.jit(lambda x, items: x * items[50])(x, make())
