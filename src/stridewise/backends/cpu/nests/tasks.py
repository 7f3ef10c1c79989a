"""A loop whose turns are independent, as a function that the threads call with a run of turns each."""

from __future__ import annotations

from collections.abc import Callable

from stridewise.backends.cpu.nests.unit import Function
from stridewise.backends.cpu.nests.values import Captures, Values
from stridewise.codegen import Vec, maximum, minimum
from stridewise.layout.dtypes import I64
from stridewise.loopir.statements import For
from stridewise.runtime import caller

TASK_WORK = 1 << 16  # rough instructions: some microseconds, well above the price of handing a task over
MOST_TASKS = 1 << 12

# The words that a task is given. The values that it captures follow.
PARAMETERS, CALL, COUNT, SHARE, CAPTURED = range(5)


def share(values: Values, loop: For, count: Vec, turns: Callable[[Values, Vec, Vec], None]) -> None:
    """`turns` writes the code for those from a start to a stop."""
    function, k = values.function, values.k
    name = f"task{len(k.module)}"
    inner = k.module.function(name, I64, I64, I64, export=False)
    words, number, _ = inner.args
    with inner.prologue():
        parameters, call, total, each = (inner.load(words, 8 * word) for word in range(CAPTURED))
    task = Function(function.unit, inner, parameters, call, is_task=True)
    task.leave_if(inner.atomic_load(call, caller.STOPPED) != 0)
    turns(captures := Captures(task, words, CAPTURED), start := number * each, start + minimum(total - start, each))
    task.finish()

    with k.when(count > 0):
        fewest = k.const(TASK_WORK * loop.lanes).quotient(maximum(values.size(loop.work), 1))
        each = maximum(fewest, count.quotient(k.const(MOST_TASKS))) + loop.lanes & -loop.lanes
        given = [function.parameters, function.call, count, each, *(values[key] for key in captures.wanted)]
        words = k.stack(8 * len(given))
        for word, value in enumerate(given):
            k.store(value, words, 8 * word)
        k.call("launch", function.call, k.address_of(name), words, (count - 1).quotient(each) + 1)
        function.leave_if(k.load(function.call, caller.STOPPED) != 0)
