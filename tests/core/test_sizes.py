"""Symbolic sizes agree with Python's ints."""

import operator

from hypothesis import given
from hypothesis import strategies as st

from stridewise.symbolic import sizes
from stridewise.symbolic.guards import TraceGuards, at_least, equal, known

A, B, C = SYMBOLS = sizes.Symbol("a", low=2), sizes.Symbol("b", low=0), sizes.Symbol("c")
OPERATIONS = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
OPERATIONS += [(sizes.minimum, min), (sizes.maximum, max)]
expressions = st.recursive(
    st.sampled_from(SYMBOLS) | st.integers(-6, 6), lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner)
)


def both(expression, values):
    if isinstance(expression, sizes.Symbol):
        return expression.size, values[expression]
    if isinstance(expression, int):
        return expression, expression
    (symbolic, plain), left, right = expression
    (a, x), (b, y) = both(left, values), both(right, values)
    return (a, x) if y == 0 and plain in (operator.floordiv, operator.mod) else (symbolic(a, b), plain(x, y))


@given(expressions, st.integers(2, 30), st.integers(0, 30), st.integers(-30, 30))
def test_arithmetic_bounds_and_substitution(expression, a, b, c):
    values = {A: a, B: b, C: c}
    size, want = both(expression, values)
    assert sizes.evaluate(size, values) == want == sizes.substitute(size, values)
    assert sizes.lower_bound(size) <= want


def test_what_is_known_needs_no_guard():
    a, b = A.size, B.size
    assert known(at_least(a * b, b)) and known(~equal(a * a, a)) and (a * b + a) // a == b + 1
    assert not known(at_least(a, b)) and not known(~at_least(a, b))


def test_an_equality_is_guarded_once_and_eliminates_a_symbol():
    guards = TraceGuards()
    m, n = guards.symbol("m", 12, None), guards.symbol("n", 12, None)
    assert guards.decide(equal(m, n)) and guards.decide(equal(n, m))
    assert len(guards.log) == 1 and guards.resolve(m - n) == 0
    assert guards.exact_quotient(m, 5) is None
    third = guards.exact_quotient(m, 3)
    assert guards.resolve(n) == 3 * third and guards.value(third) == 4
