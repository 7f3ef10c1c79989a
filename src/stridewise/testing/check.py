"""`check_layouts`: run a function on the same values in every awkward layout."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stridewise.layout.checks import LayoutError
from stridewise.layout.dtypes import kind
from stridewise.testing.placing import LAYOUTS, Placed, layout_names, place
from stridewise.testing.tensors import as_array, is_tensor

Errors = type[Exception] | tuple[type[Exception], ...]
Case = Mapping[int, str]  # by an array argument's position, the name of its layout; the others are dense


def check_layouts(
    function: Callable[..., Any],
    *example_args: Any,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    skip: Collection[str] = (),
    may_refuse: Errors | bool = False,
) -> list[str]:
    """Raise AssertionError, naming the simplest failing layout, unless `function` copes with all of them.

    Each argument that is a NumPy array or a PyTorch tensor is given each layout alone, and then all are at once. The
    result and the arguments' final values must be those that `reference` (by default `function` itself) gives on dense
    copies, and no guard byte may change. Those arguments are never written to. Any other, even a list of arrays, is
    passed as it is.

    `skip` names layouts not to try: "reversed" skips each with that word. On any but dense arguments the function may
    raise the errors in `may_refuse`, or any if that is True. Returns the names of the layouts that it always took.
    """
    __tracebackhide__ = True
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if unknown := {part for part in skipped if not part or not any(part in name for name in LAYOUTS)}:
        raise LayoutError(f"unknown layout {min(unknown)!r} in skip: choose from {', '.join(map(repr, LAYOUTS))}")
    example = _Example(example_args, _errors(may_refuse))
    if not example.arrays:
        raise LayoutError("check_layouts needs a NumPy array or a PyTorch tensor among the arguments")

    dense = example.placed({}, poison=False)
    expected = _outcome(reference, example.arguments(dense)) if reference else example.run(function, {}, dense, False)
    assert expected is not None
    written = {i for i, x in example.arrays.items() if as_array(dense[i].array).tobytes() != as_array(x).tobytes()}
    names = {
        i: [name for name in layout_names(x) if name != "broadcast" or i not in written]
        for i, x in example.arrays.items()
    }
    applicable = {name for own in names.values() for name in own}
    tried = [name for name in LAYOUTS if name in applicable and not any(part in name for part in skipped)]
    refused: set[str] = set()
    for case in _cases(tried, names):
        for poison in (False, True):
            placed = example.placed(case, poison)
            outcome = example.run(function, case, placed, poison)
            refused.update(() if outcome else case.values())
            for problem in (*_damage(placed), *(_differences(outcome, expected, rtol, atol) if outcome else ())):
                raise AssertionError(example.report(function, case, placed, poison, problem))
    return [name for name in tried if name not in refused]


def _errors(may_refuse: Errors | bool) -> tuple[type[Exception], ...]:
    if isinstance(may_refuse, bool):
        return (Exception,) * may_refuse
    errors = may_refuse if isinstance(may_refuse, tuple) else (may_refuse,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in errors):
        raise TypeError(f"may_refuse takes True, an exception's class or a tuple of them, not {may_refuse!r}")
    return errors


def _is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or is_tensor(x)


def _cases(tried: Sequence[str], names: Mapping[int, Collection[str]]) -> Iterator[Case]:
    for name in tried:
        takers = [] if name == "dense" else [i for i in names if name in names[i]]
        yield from ({i: name} for i in takers)
        if len(takers) != 1:
            yield dict.fromkeys(takers, name)


class _Example:
    """The caller's arguments. An array that is passed twice stays one array."""

    def __init__(self, args: Sequence[Any], refusals: tuple[type[Exception], ...]) -> None:
        self.args, self._refusals = args, refusals
        self.first = [next(j for j, other in enumerate(args) if other is arg) for arg in args]
        self.arrays = {
            i: x if is_tensor(x) else np.asarray(x) for i, x in enumerate(args) if _is_array(x) and self.first[i] == i
        }

    def placed(self, case: Case, poison: bool) -> dict[int, Placed]:
        # Each array has guards of its own, or a copy that ran past its end would write what was there already.
        return {i: place(x, case.get(i, "dense"), None if poison else i) for i, x in self.arrays.items()}

    def arguments(self, placed: Mapping[int, Placed]) -> list[Any]:
        return [placed[first].array if first in placed else arg for first, arg in zip(self.first, self.args)]

    def run(
        self, function: Callable[..., Any], case: Case, placed: Mapping[int, Placed], poison: bool
    ) -> "_Outcome | None":
        """None if the function refuses, and may."""
        __tracebackhide__ = True
        try:
            return _outcome(function, self.arguments(placed))
        except Exception as error:
            if case and isinstance(error, self._refusals):
                return None
            problem = f"it raised {type(error).__name__}: {error}"
            raise AssertionError(self.report(function, case, placed, poison, problem)) from error

    def report(self, function: object, case: Case, placed: Mapping[int, Placed], poison: bool, problem: str) -> str:
        name = getattr(function, "__name__", "")
        name = name if name.isidentifier() else "function"
        lines = [f"{name} fails on the layout {next(iter(case.values()), 'dense')!r}: {problem}"]
        for i in case or placed:
            x = placed[i].array
            strides = f"stride {x.stride()}" if is_tensor(x) else f"strides {x.strides}"
            lines.append(f"  argument {i}: {x.dtype}, shape {tuple(x.shape)}, {strides}")
        code = ["import numpy as np", "from stridewise.testing import place"]
        code += [
            f"a{i} = place({_source(x, i)}, {placed[i].name!r}, seed={None if poison else i})"
            for i, x in self.arrays.items()
        ]
        passed = [
            f"a{first}.array" if first in placed else _source(arg, first) for first, arg in zip(self.first, self.args)
        ]
        code += [f"result = {name}({', '.join(passed)})", *(f"a{i}.check_guards()" for i in placed)]
        given = ", with the example arguments in `args`" if any("args[" in line for line in code) else ""
        return "\n".join([*lines, f"To reproduce{given}:", *(f"    {line}" for line in code)])


def _source(value: object, position: int) -> str:
    """Code for an argument: a literal if that is short and exact."""
    if isinstance(value, np.ndarray):
        if 0 < value.size <= 24 and value.dtype.kind in "biuf" and kind(value.dtype) and np.isfinite(value).all():
            return f"np.array({value.tolist()}, {str(value.dtype)!r})"
    elif value is None or type(value) in (bool, int, str) or (type(value) is float and np.isfinite(value)):
        return repr(value)
    return f"args[{position}]"


@dataclass(frozen=True)
class _Outcome:
    results: dict[str, NDArray[Any]]
    arguments: dict[str, NDArray[Any]]
    returns_an_argument: bool


def _outcome(function: Callable[..., Any], args: Sequence[Any]) -> _Outcome:
    result = function(*args)
    arrays = {f"argument {i} afterwards": x for i, x in enumerate(args) if _is_array(x)}
    values = {name: as_array(x) for name, x in arrays.items()}
    return _Outcome(dict(_leaves("the result", result)), values, any(result is x for x in arrays.values()))


def _leaves(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}[{key!r}]", item)
    elif value is not None:
        yield name, as_array(value).copy()  # the function may use the same memory for its next result


def _damage(placed: Mapping[int, Placed]) -> Iterator[str]:
    for i, argument in placed.items():
        try:
            argument.check_guards()
        except AssertionError as error:
            yield f"it wrote outside argument {i}: {error}"


def _differences(got: _Outcome, want: _Outcome, rtol: float | None, atol: float | None) -> Iterator[str]:
    # A C kernel returns nothing where its reference, a ufunc with out=, returns the argument that it wrote.
    if got.results.keys() != want.results.keys() and (got.results or not want.returns_an_argument):
        yield f"it gave {', '.join(got.results) or 'no result'}, where {', '.join(want.results) or 'none'} was expected"
        return
    for name, ours in (got.results | got.arguments).items():
        theirs = (want.results | want.arguments)[name]
        if ours.shape != theirs.shape:
            yield f"{name} has shape {ours.shape}, where {theirs.shape} was expected"
        elif (wrong := _mismatches(ours, theirs, rtol, atol)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            count = f"{wrong.sum()} of {wrong.size} elements"
            yield f"{name} is wrong in {count}: at {at} it is {ours[at]}, not {theirs[at]}"


def _mismatches(got: NDArray[Any], want: NDArray[Any], rtol: float | None, atol: float | None) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        if kind(got.dtype) not in ("f", "c"):
            return np.asarray((got != want) & ((got == got) | (want == want)))  # NaN and NaT match themselves
        if rtol is None:  # another layout may sum in another order, so ask for two thirds of the digits
            rtol = (2.0**-7 if got.dtype.name == "bfloat16" else float(np.finfo(got.dtype).eps)) ** (2 / 3)
        got, want = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, want))
        if atol is None:  # an element that cancels to almost nothing keeps the error of a typical one
            finite = np.abs(want[np.isfinite(want)])
            atol = rtol * float(np.median(finite)) if finite.size else 0.0
        return np.asarray(~np.isclose(got, want, rtol, atol, equal_nan=True))
