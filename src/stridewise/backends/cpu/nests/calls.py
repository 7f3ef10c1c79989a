"""What a nest calls: kernels, Python, and the record of its writes by which a failure is undone."""

from __future__ import annotations

import functools
import operator

from stridewise.backends.cpu.nests.unit import Function, Unit, words
from stridewise.backends.cpu.nests.values import Values
from stridewise.backends.undo import ENTRY
from stridewise.codegen import Vec
from stridewise.graph.nodes import Host
from stridewise.layout.dtypes import I64
from stridewise.planner.steps import HostCall, Launch, Step
from stridewise.planner.storage import Array
from stridewise.runtime import caller, cpython
from stridewise.symbolic import sizes

# The journal: these words, and then room for its first entries.
PARAMETERS, CALL, IS_KEPT, ENTRIES, COUNT, CAPACITY, FIRST = range(0, 56, 8)
FIRST_ENTRIES = 256


def run(values: Values, step: Step) -> None:
    if isinstance(step, Launch):
        _launch(values, step)
    else:
        _python(values, values.function.unit.undo.guarded(step))


def _launch(values: Values, step: Launch) -> None:
    function, k, job = values.function, values.k, values.function.unit.jobs[step]
    code, call = job.compile(), function.call
    kernel, args, tasks = function.kernel(code), words(k, [*map(values.size, job.args)]), values.size(job.tasks)
    need = code.scratch(job.args)
    each = values.size(need)
    scratch = (
        k.const(0) if need == 0 else function.room(each if function.is_task else each * k.load(call, caller.THREADS))
    )
    with k.loop(0, tasks if function.is_task else (tasks == 1).to(I64)) as task:
        k.run(kernel, args, task, scratch)
    if not function.is_task:
        with k.when(tasks > 1):
            k.store(scratch, call, caller.SCRATCH)
            k.store(each, call, caller.SCRATCH_EACH)
            function.leave_if(k.call("launch", call, kernel, args, tasks) == 0)
    function.spend(values.size(step.kernel.iterations()))


def _python(values: Values, step: HostCall, *more: Vec) -> None:
    """The function returns None if all is well. If it raises, the GIL stays held."""
    function, k = values.function, values.k
    k.run("acquire_gil", function.call)
    made = [_window(values, array) for array in step.arrays]
    made += [k.call("PyLong_FromLongLong", word) for word in (*map(values.size, step.sizes), *more)]
    given = [*made, *map(values.size, step.objects)]
    result, nbytes = k.var(0), values.size(sum(sizes.product(x.shape) * x.dtype.itemsize for x in step.arrays))
    with k.when(functools.reduce(operator.and_, (each != 0 for each in made), function.call != 0)):
        if isinstance(step.node, Host) and step.node.keeps:
            function.hand_over(made[0], step.arrays[0].address, nbytes)
        packed = k.call("new_tuple", words(k, given), len(given))
        with k.when(packed != 0):
            result.value = k.call("call_with_pool", function.thing(step.function), packed, nbytes)
        k.run("Py_DecRef", packed)
    for each in (*made, result.value):
        k.run("Py_DecRef", each)
    with k.when(result.value == 0, likely=False):
        k.atomic_store(caller.RAISED, function.call, caller.STOPPED)
    function.leave_if(result.value == 0)
    k.run("release_gil", function.call)
    function.stop_if(result.value != function.thing(None))


def _window(values: Values, array: Array) -> Vec:
    k, layout = values.k, [values.size(size) for size in (*array.shape, *array.strides)]
    dtype, address = values.function.thing(array.dtype), values.size(array.address)
    return k.call("new_window", dtype, len(array.shape), words(k, layout), address, cpython.WRITEABLE, 0)


# Undoing. Old elements go in a journal, until that outgrows the arrays, which are then copied instead.


def open_journal(function: Function) -> None:
    k = function.k
    function.journal = journal = k.stack(FIRST + FIRST_ENTRIES * ENTRY * bool(function.unit.undo.writes))
    header: list[Vec | int] = [function.parameters, function.call, 1, journal + FIRST, 0, FIRST_ENTRIES]
    for word, value in enumerate(header):
        k.store(value, journal, 8 * word)


def close_journal(function: Function) -> None:
    """After the nest, however that ended. If it was stopped, this leaves an exception set, and the GIL held."""
    k, journal, undo = function.k, function.journal, function.unit.undo
    cause = k.load(function.call, caller.STOPPED)
    with k.when(cause == caller.NO_MEMORY, likely=False):
        k.run("acquire_gil", function.call)
        k.call("PyErr_NoMemory")
    if undo.may_fail:
        with k.when(cause == caller.FAILED, likely=False):
            last = Function(function.unit, k, function.parameters, function.call)
            _python(Values(last), undo.abandon, k.load(journal, ENTRIES), k.load(journal, COUNT))
            last.finish()
    with k.when(k.load(journal, CAPACITY) > FIRST_ENTRIES, likely=False):
        k.run("free", k.load(journal, ENTRIES))


def record(function: Function, address: Vec, nbytes: int) -> None:
    k = function.k
    if not k.module.defines("record"):
        _define_record(function.unit)
    with k.when(k.load(function.journal, IS_KEPT) != 0, likely=False):
        k.run("record", function.journal, address, nbytes)
        function.leave_if(k.load(function.call, caller.STOPPED) != 0)


def save(function: Function) -> None:
    k = function.k
    if not k.module.defines("save"):
        inner = _on_journal(function.unit, "save")
        _python(Values(inner), function.unit.undo.save)
        inner.k.store(0, inner.journal, IS_KEPT)
        inner.finish()
    with k.when(k.load(function.journal, IS_KEPT) != 0, likely=False):
        k.run("save", function.journal)
        function.leave_if(k.load(function.call, caller.STOPPED) != 0)


def _on_journal(unit: Unit, name: str, more: int = 0) -> Function:
    k = unit.module.function(name, I64, *[I64] * more, export=False)
    with k.prologue():
        function = Function(unit, k, k.load(k.args[0], PARAMETERS), k.load(k.args[0], CALL))
    function.journal = k.args[0]
    return function


def _define_record(unit: Unit) -> None:
    function = _on_journal(unit, "record", more=2)
    k, (journal, address, nbytes) = function.k, function.k.args
    count, old = k.load(journal, COUNT), k.load(journal, ENTRIES)
    with k.when(count == k.load(journal, CAPACITY)):
        with k.when(count * ENTRY * 8 >= Values(function).size(unit.undo.nbytes)):  # a copy is so much the quicker
            save(function)
            k.ret()
        function.stop_if((new := k.call("malloc", 2 * count * ENTRY)) == 0, caller.NO_MEMORY)
        k.store(k.call("memcpy", new, old, count * ENTRY), journal, ENTRIES)
        k.store(2 * count, journal, CAPACITY)
        with k.when(count > FIRST_ENTRIES):
            k.run("free", old)
    entry = k.load(journal, ENTRIES) + count * ENTRY
    k.store(address, entry)
    k.store(nbytes, entry, 8)
    k.call("memcpy", entry + 16, address, nbytes)
    k.store(count + 1, journal, COUNT)
    function.finish()
