"""A differential fuzzer of Python's semantics, judged by the plain function.

A story is a module with a random function, some calls of it, and changes to what it reads between them. It is told
twice, with and without `jit`. Each call must return or raise the same, and leave the module in the same state.

    PYTHONPATH=tests python tests/random_python.py MINUTES [FIRST_SEED]
"""

import collections
import enum
import itertools
import linecache
import random
import re
import sys
import time
import types
import warnings

import numpy as np

import stridewise as sw

WORLD = """
import array, collections, contextlib, dataclasses, enum, functools, math, numbers, operator, types, typing
import numpy as np

class Mode(enum.Enum):
    ADD = 1
    SCALE = 2

class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3

class Pair(typing.NamedTuple):
    left: int
    right: float = 2.5

@dataclasses.dataclass
class Point:
    u: float
    v: int = 1

class Base:
    gain = 2
    def apply(self, value, offset=1):
        return value * self.gain + offset
    @property
    def double(self):
        return self.rate * 2
    @classmethod
    def of(cls, rate):
        return cls(rate)

class Model(Base):
    def __init__(self, rate):
        self.rate, self.calls, self.weights = rate, 0, np.arange(4.0)
    def apply(self, value, offset=1):
        return super().apply(value, offset) - self.rate

class Defaults:
    def __getattr__(self, name):
        if name != "rate":
            raise AttributeError(name)
        return 3

class Slotted:
    __slots__ = ("rate", "gain")

class Invalid(ValueError):
    pass

@contextlib.contextmanager
def counted():
    model.calls += 1
    try:
        yield model.calls
    finally:
        stats.depth = 2

def scaler(factor):
    def scale(value, bias=0):
        return value * factor + bias
    def reset(new):
        nonlocal factor
        factor = new
    return scale, reset

scale, reset = scaler(3)
model, other, defaults, slotted = Model(0.5), Model(2), Defaults(), Slotted()
slotted.rate = 4
stats = types.SimpleNamespace(calls=0, depth=0, rate=1.5)
items, table, names, point, pair = [1, 2.5, 3], {"a": 1, "b": 2.5}, {"a", 1}, Point(0.5), Pair(2)
recent, long, raw = collections.OrderedDict(a=1, b=2), list(range(40)), bytearray([200, 100, 7])
K, G, span, kind, act = 2, np.arange(4.0), range(3), np.dtype("f4"), functools.partial(scale, bias=1)
"""
PARAMETERS = "x, k, n, s, thing"
STATE = "model other defaults slotted stats items table names point pair recent long raw K G"


def choices(text):
    return [each.strip() for each in text.split(";") if each.strip()]


NUMBERS = choices(
    """0; 1; 2; 3; -1; -2; 5; 300; 2**40; 2**63; -2**70; 0.0; -0.0; 0.5; 2.0; -1.5; 1e300; math.inf; math.nan; True;
    False; 1j; np.float32(1.5); np.float64(-2); np.int8(100); np.uint8(200); np.int64(2); np.uint64(3); np.True_"""
)
OTHERS = choices(
    """None; 'a'; 'rate'; (1, 2); [3, 4]; (); {'a': 2}; range(2); range(5, 5); Mode.ADD; Mode.SCALE; Level.HIGH; model;
    other; defaults; slotted; stats; items; table; long; raw; Pair(1); Point(2.0); scale; act; float; np.float32; G;
    np.array(2.0); b'ab'; array.array('b', [100, 100]); collections.deque([1, 2])"""
)
ARGUMENTS = {
    "x": choices(
        """np.arange(4.0) - 1; np.arange(4.0) - 1; np.float32([2, 0.5, -1, 4]); np.arange(5.0)[::-1]; G;
        np.array([1, np.nan, 0, np.inf]); np.ones((2, 4)); np.ones(1); np.ones(0); np.arange(4) - 2"""
    ),
    "k": choices("np.array([2, 0, 1]); np.array([2, 0, 1]); np.int8([100, -1, 3]); np.uint8([1, 200]); np.array([7])"),
    "n": choices("0; 1; 2; 2; 3; 3; -1; 300; True; np.int64(2); 2**62"),
    "s": NUMBERS,
    "thing": OTHERS + NUMBERS[::4],
}

# Each $name is replaced by one of its own forms. A list's first part is its leaves.
GRAMMAR = {
    "number": (
        """n; n; s; s; K; $constant; $constant; len(x); x.size; x.ndim; x.shape[-1]; x.sum(); x[0]; x.max(); k[0];
        k.max(); float(x[0]); int(k[-1]); k[0].item(); model.rate; model.gain; model.double; model.calls; Base.gain;
        stats.calls; defaults.rate; slotted.rate; items[0]; items[-1]; table['a']; recent['b']; point.u; pair.left;
        pair.right; Pair(1).right; long[3]; raw[0]; Level.HIGH; Mode.ADD.value; span.start; kind.itemsize;
        len(items); $local""",
        """($number $operator $number); ($number $operator $number); ($number $operator $number); ($number ** $small);
        ($number << $small); ($number >> $small); (-$number); (~$number); (+$number); abs($number); $convert($number);
        round($number); round($number, $small); divmod($number, $number)[$bit]; min($number, $number);
        max($number, $number); sum($sequence); max($sequence); len($any); math.$math($number); ($number).$part;
        np.$ufunc($number); np.real($number); ($number if $test else $number); ($number or $number);
        ($number and $number); $sequence[$index]; $callable($number); $object.$attribute; table.get($key, $number);
        getattr($any, '$attribute', $number); Point($number).u; Pair($number, $number)[$bit]; Model.of($number).double;
        $array.sum(); $array[$index]; $test; $sequence.count($number); $sequence.index($number); pow($number, 2)""",
    ),
    "array": (
        "x; x; x; k; G; model.weights; $local",
        """($array $arithmetic $number); ($number $arithmetic $array); ($array $arithmetic $array); $array[$index:];
        $array[:$index]; $array[k]; $callable($array); np.asarray($sequence); np.asarray($number); $array.astype(kind);
        np.where($array > $number, $number, $array); np.full(2, $number); $array.copy(); ($array $relation $number);
        ($array * $any); np.clip($array, $number, None); np.zeros($small) + $number""",
    ),
    "sequence": (
        "items; long; pair; span; raw; x.shape; (1, 2); thing; $local",
        """[$number, $number]; ($number, $number); ([$number] * $count); ($count * (0,)); list($sequence);
        tuple($sequence); sorted($sequence); $sequence[$index:]; ($sequence + $sequence); range($count);
        [e $operator $number for e in $sequence]; tuple(e for e in $sequence if e $relation $number);
        list(table.values()); list(reversed($sequence)); [p * q for p, q in zip($sequence, $sequence)];
        list(map($callable, $sequence)); [*$sequence, $number]; list(recent); dataclasses.astuple(point);
        k.tolist(); list({$constant, $index})""",  # a computed NaN would go in a set by its address
    ),
    "test": (
        "thing; n; s; items; model; x.ndim == 1; thing is None; np.allclose(x, x)",
        """($number $relation $number); ($number $relation $number); ($any == $any); ($any is $any);
        ($any is not $any); ($number is $number); ($test is True); isinstance($any, $class);
        isinstance($any, ($class, $class)); (type($any) is $class); (type($any) == $class);
        ($any.__class__ is $class); hasattr($any, '$attribute'); callable($any); ($any in $sequence);
        ($key in $keyed); (not $any); bool($any); ($test and $test); ($test or $test);
        all(e > 0 for e in $sequence); any($sequence); np.isscalar($any); ($number < $number <= $number);
        issubclass(type($any), $class)""",
    ),
    "any": (
        "thing; thing; x; n; s; $object; $other; $local",
        """$number; $number; $array; $sequence; $test; $callable; {$key: $any}; str($number); f'{$number}';
        type($any).__name__; Point($number, $number); Pair($number); dict(table, c=$number); Mode($small)""",
    ),
    "statement": (
        """$name = $number; $name = $number; $name = $array; $name = $any; $name = $sequence; $name = $test;
        $place = $number; $place $arithmetic= $number; $local $arithmetic= $number; $written[$index] = $number;
        $written[$index:] $arithmetic= $number; $place = $any; $name, $name = $sequence; $name, *$name = $sequence;
        $effect""",
        """if $test:|>$statement; if $test:|>$statement|else:|>$statement; if $test:|>return $any;
        if $test:|>raise $error; assert $test, $any; for $name in $sequence:|>$statement;
        for $name in range($count):|>$statement|>if $test:|>>$leave; try:|>$statement|except $caught:|>$statement;
        try:|>$statement|>$statement|finally:|>$statement; with counted() as $name:|>$statement;
        with contextlib.suppress($caught):|>$statement; with np.errstate(all=$mode):|>$statement;
        match $any:|>case $pattern:|>>$statement|>case $pattern:|>>$statement""",
    ),
    "effect": """items.append($number); items.reverse(); recent.move_to_end('a'); table.pop('a'); names.add($constant);
        table.setdefault('c', $number); del model.rate; reset($number); table.update(b=$number); x.fill($number)""",
    "place": """model.calls; model.rate; stats.calls; items[0]; table['a']; table['c']; point.u; slotted.gain;
        thing.rate; model.weights; Base.gain; other.rate; recent['a']; long[1]; raw[1]""",
    "written": "x; x; k; G; model.weights; $local",
    "pattern": """int(); float(); bool(); [a, *_]; [a, b]; {'a': a}; Pair(a, b); Point(u=a); Model(); np.ndarray();
        2; 0.5; True; None; Mode.ADD; 'a' | 1; tuple(); np.generic(); object(rate=a)""",
    "class": """int; float; bool; complex; list; tuple; range; np.ndarray; np.generic; np.floating; np.float64;
        Base; Model; numbers.Integral; numbers.Real; collections.abc.Sequence; collections.abc.Iterable;
        collections.abc.Sized; collections.abc.Hashable; typing.SupportsIndex; Mode; Pair; int | float;
        types.FunctionType; bytearray""",
    "attribute": """rate; rate; gain; extra; shape; dtype; real; dims; value; size; numerator; __len__; __iter__;
        __index__""",
    "object": "model; other; defaults; slotted; stats; point; pair; thing; Model; Mode.ADD; act; recent; kind; span",
    "callable": "scale; act; model.apply; other.apply; abs; thing; (lambda e: e + K); operator.neg; np.negative",
    "convert": "int; float; bool; complex; np.float32; np.int8; np.int64; np.uint8; operator.index; type(s)",
    "error": "ValueError($any); Invalid('bad', $number); KeyError($key); StopIteration",
    "caught": "Exception; TypeError; ValueError; AttributeError; LookupError; ArithmeticError; Invalid; NameError",
    "index": "0; 1; -1; 2; 7; n; n - 1; K; k[0]; k.argmax(); int(k[1]); s",
    "count": "0; 2; n % 4; len(x); k[0] % 3; K == 2",
    "key": "'a'; 'b'; 'c'; n; s; thing; 1",
    "keyed": "table; recent; names; vars(model); {1: 2, 2.5: 3}",
    "operator": "+; +; -; -; *; *; /; //; %; &; |; ^",
    "arithmetic": "+; +; -; *; *; /; //",
    "relation": "<; <=; ==; !=; >; >=",
    "math": "sqrt; floor; ceil; trunc; isnan; isfinite; fabs",
    "ufunc": "sqrt; abs; negative; floor; sign; isnan",
    "part": "real; imag; conjugate(); is_integer(); bit_length(); item(); dtype.itemsize; denominator",
    "small": "0; 1; 2; 3; -1",
    "bit": "0; 1",
    "name": "a; b; c",
    "local": "a; b; c",
    "leave": "break; continue",
    "mode": "'ignore'; 'ignore'; 'raise'",
    "constant": "; ".join(f"({each})" for each in NUMBERS),
    "other": "; ".join(OTHERS),
    # Between calls. Each names what it changes first, so that it can be chosen for a function that reads that.
    "change": """K = $constant; K = $other; G = np.ones(4, 'f4'); G[0] += 1; G = G[:2]; model = Model($constant);
        model = other; other = model; model.rate = $constant; model.gain = $constant; del model.rate; model.extra = 1;
        model.weights = G; model.calls = $constant; model.apply = abs; model.__class__ = Base; Base.gain = $constant;
        Model.gain = $constant; Base.extra = 2; Base.apply.__defaults__ = (5,); Base.apply = lambda self, v, o=0: v;
        Base.double = 7; Model.__bool__ = lambda self: False; Model.__len__ = lambda self: 0;
        Model.__eq__ = lambda self, to: True; Model.rate = property(lambda self: 9); Model.__call__ = lambda self, v: v;
        Model.__getattr__ = lambda self, name: 1; Model.__init__ = lambda self, rate: setattr(self, 'rate', 8);
        defaults.rate = $constant; defaults.gain = 1; slotted.gain = $constant; del slotted.rate; stats.extra = 1;
        stats.calls = $constant; items.append($constant); items[0] = $constant; items.clear(); items = tuple(items);
        table['a'] = $constant; table['c'] = 4; del table['a']; table['a'] = table.pop('a'); table = recent;
        recent.move_to_end('a'); recent.rate = 2; names.add('b'); names.discard(1); long[3] = $constant; long.pop();
        raw[0] = 9; raw.append(1); point.u = $constant; Point.__init__.__defaults__ = (6,); Point.extra = 1;
        pair = Pair($constant, $constant); pair = (2, 2.5); Pair.__new__.__defaults__ = (7,); Pair.rate = 4;
        Mode.ADD.rate = 3; Mode.extra = 5; span = range(0); span = range(5, 5); span = range(1, 4);
        kind = np.dtype('f8'); kind = np.dtype('f4', metadata={'a': 1}); scale = scaler($constant)[0];
        scale.rate = 2; scale.__defaults__ = (4,); scale and reset($constant); act = scale; act.keywords['bias'] = 3;
        act.rate = 2; act and reset($constant); abs = lambda v: v; len = lambda v: 1; float = int; sum = max;
        math = np; numbers.Real.register(Model); Invalid.__bases__ = (KeyError,); np.seterr(all='raise')""",
}
CHANGES = choices(GRAMMAR.pop("change"))
FORMS = {name: [*map(choices, [forms] if type(forms) is str else forms)] for name, forms in GRAMMAR.items()}
_world = compile(WORLD, "<world>", "exec")
linecache.cache["<world>"] = len(WORLD), None, WORLD.splitlines(True), "<world>"


def expanded(text, source, depth):
    def replaced(found):
        leaves, *branches = FORMS[found[1]]
        branch = branches and source.random() < (0.3 if found[1] == "statement" else 0.65) * (depth > 0)
        form = source.choice(branches[0] if branch else leaves)
        if found[1] == "statement":  # its lines are indented as the one that it is on
            form = form.replace("|>", "\n>").replace(":|", ":\n").replace("|e", "\ne").replace("|f", "\nf")
            form = form.replace("\n", "\n" + text[text.rfind("\n", 0, found.start()) + 1 : found.start()])
        return expanded(form, source, depth - bool(branch))

    return re.sub(r"\$([a-z]+)", replaced, text)


def described(x, seen):
    """As plain data, with which arrays and containers are one object."""
    mutable = np.ndarray, list, dict, set, bytearray, collections.deque, types.SimpleNamespace
    if isinstance(x, mutable) or type(x).__module__ == "story":
        if id(x) in seen and not isinstance(x, tuple):
            return "again", seen[id(x)][0]
        seen[id(x)] = len(seen), x
    if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biufc":
        text = [f"{e:.5g}" if x.dtype.kind in "fc" else e for e in x.ravel().tolist()]
        return type(x).__name__, x.dtype, x.dtype.metadata, x.shape, text
    if isinstance(x, BaseException):
        return type(x).__name__, described(x.args, seen)
    if isinstance(x, dict):
        return type(x).__name__, [described(each, seen) for each in x.items()]
    if isinstance(x, list | tuple | collections.deque):
        return type(x).__name__, [described(each, seen) for each in x]
    if type(x) is types.SimpleNamespace or (type(x).__module__ == "story" and not isinstance(x, enum.Enum)):
        slots = {name: getattr(x, name, None) for name in getattr(type(x), "__slots__", ())}
        return type(x).__name__, described(slots or dict(vars(x)), seen)
    return type(x).__name__, re.sub("0x[0-9a-f]+", "", repr(x))


class Story:
    def __init__(self, seed):
        self.seed, self.source, self.body = seed, random.Random(seed), ["a, b, c = n, s, x"]
        first = {name: self.source.choice(values) for name, values in ARGUMENTS.items()}
        self.steps = [self._call(first)]
        for _ in range(self.source.randint(1, 3)):
            self._add_statement()
        for _ in range(5):
            read = [each for each in CHANGES if self._reads(re.match(r"(?:del )?(\w+)", each)[1])]
            if read and self.source.random() < 0.6:
                self.steps.append(expanded(self.source.choice(read), self.source, 0))
            elif self.source.random() < 0.85:
                name = self.source.choice([name for name in ARGUMENTS if name == "x" or self._reads(name)])
                first = first | {name: self.source.choice(ARGUMENTS[name])}
            self.steps.append(self._call(first))

    def _reads(self, name):
        text = "\n".join(self.body[1:]) + " n s " + self.steps[0] * ("thing" in "".join(self.body))
        return re.search(rf"\b{'model' if name == 'Base' else name}\b|\b{name}\b", text, re.IGNORECASE)

    @staticmethod
    def _call(arguments):
        return f"f({', '.join(arguments.values())})"

    def _add_statement(self):
        """Most random statements raise a TypeError, so only a few that raise are kept."""
        while True:
            self.body.append(expanded("$statement", self.source, self.source.randint(1, 3)))
            try:
                [(outcome, *_)] = self.told(lambda f: f)
                if outcome == "returned" or self.source.random() < 0.05:
                    return
            except SyntaxError:
                pass
            self.body.pop()

    @property
    def text(self):
        lines = [*"\n".join(self.body).splitlines(), "return a, b, c, x + 1"]
        indented = (re.sub("^>*", lambda found: "    " * (len(found[0]) + 1), line, count=1) for line in lines)
        return "\n".join([f"def f({PARAMETERS}):", *indented, ""])

    def told(self, jit):
        """What came of each call."""
        module, text, outcomes = types.ModuleType("story"), self.text, []
        scope, sys.modules["story"] = vars(module), module
        linecache.cache["<story>"] = len(text), None, text.splitlines(True), "<story>"
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            exec(_world, scope)
            exec(compile(text, "<story>", "exec"), scope)
            function = jit(scope["f"])
            for step in self.steps:
                arguments = ()
                try:
                    if not step.startswith("f("):
                        exec(step, scope)
                        continue
                    arguments = eval(step[1:], scope)
                    outcome = "returned", function(*arguments)
                except Exception as error:
                    outcome = "raised", error
                state = outcome[1], arguments, [scope[name] for name in STATE.split()], scope["Base"].gain
                outcomes.append((outcome[0], step, *described(state, {})[1]))
        del sys.modules["story"]
        return outcomes

    def check(self, backend="cpu"):
        """Returns whether any call was compiled."""
        made = []
        got = self.told(lambda f: made.append(sw.jit(f, backend=backend)) or made[0])
        for number, (ours, theirs) in enumerate(zip(got, self.told(lambda f: f), strict=True)):
            if ours != theirs:
                ours, theirs = _difference(ours, theirs) if ours[0] == theirs[0] else (ours[:3], theirs[:3])
                steps = "\n".join(self.steps)
                raise AssertionError(f"seed {self.seed}\n{self.text}{steps}\nin call {number}: {ours}\nnot {theirs}")
        return bool(made[0]._plans)


def _difference(a, b):
    if type(a) is type(b) and type(a) in (list, tuple) and len(a) == len(b):
        pair = next((p, q) for p, q in zip(a, b) if p != q)
        if all(type(each) in (list, tuple) for each in pair):
            return _difference(*pair)
    return a, b


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))  # a story may ask for a list of 2**40 items
    end, counts = time.monotonic() + 60 * float(sys.argv[1]), collections.Counter()
    for seed in itertools.count(int(sys.argv[2]) if sys.argv[2:] else 0):
        try:
            counts["compiled" if Story(seed).check("reference" if seed % 8 else "cpu") else "left to Python"] += 1
        except MemoryError:
            counts["too large"] += 1
        except AssertionError as error:
            counts["failed"] += 1
            print(error, end="\n\n", flush=True)
        if time.monotonic() > end:
            sys.exit(print(dict(counts)) or counts["failed"] > 0)
