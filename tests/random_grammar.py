"""The lines that random programs are made of, as templates. `random_programs.Slots` says what each slot stands for.

A line that NumPy refuses for the operands drawn is simply drawn again. Every result is promised bit for bit: sums and
products are of small whole numbers, where order can't matter, and `np.add(..., False)` settles the sign of a zero
where NumPy leaves it open.
"""


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


POINTWISE = _lines("""
    {x} {arithmetic} {operand}
    {operand} {arithmetic} {x}
    {x} {arithmetic} {y} {arithmetic2} {operand}
    {x} {operator} {operand}
    {operand} {operator} {x}
    {x} {operator} {y}
    {unary}({x})
    {unary}({x})
    {unary}({x}) {arithmetic} {y}
    np.signbit({x}) & ({x} == {x})
    {x}.astype({dtype})
    {x}.astype({dtype}) {arithmetic} {y}
    np.where({y} > 0, {x}, {operand})
    np.add({extreme}({x}, {operand}), False)
    np.add(np.clip({x}, 1, 7), False)
    {binary}({x}, {operand})
    np.select([{x} > 3, {x} < 0], [{x}, {y}], 1)
    {x} + np.arange({x}.shape[-1], dtype={dtype})
    {x} * {x}.shape[{axis}]
    {x} ** 2
""")

COMPLEX = _lines("""
    {x} + {y} * 1j
    {x}.astype('complex64')
    {z} + {operand}
    {operand} - {z}
    -{z}.conj()
    {z}.real
    {z}.imag
    {z} == {y}
    np.isnan({z})
    np.where({x} > 0, {z}, {operand})
    np.add(({small} + 2j) * ({small_y} - 1j), False)
    np.add(({small} + 1j).sum({over}), False)
    np.add(({small} + 1j).cumsum(axis={axis}), False)
    np.add(({small} * (1 + 2j)) @ {small_y}.mT, False)
""")

VIEWS = _lines("""
    {x}[{key}]
    {x}[{key}]
    {x}[{key}]
    {x}.T
    {x}.mT
    {x}.transpose({permutation})
    {x}.reshape({shape})
    {x}.reshape({shape})
    {x}.ravel({order})
    {x}.flatten({order})
    np.broadcast_to({x}, (2, *{x}.shape))
    np.moveaxis({x}, {axis}, {axis2})
    np.flip({x}, {axis})
    np.rot90({x}, {count})
    {x}.diagonal({count} - 1, {axis}, {axis2})
    np.array_split({x}, 3, axis={axis})[{count} - 1]
    np.lib.stride_tricks.sliding_window_view({x}, {count}, axis={axis})
""")

REDUCTIONS = _lines("""
    np.add({small}.sum({over}), False)
    np.add({small}.sum({over}), False)
    np.add({small}.mean({over}), False)
    np.add(({small} * {small_y}).sum({over}), False)
    np.add({small} - {small}.sum(axis={axis}, keepdims=True), False)
    np.add({small}.sum({over}, where={x} > 0), False)
    np.add({small}[{x} > 2].sum(), False)
    np.add({x}.max({over}), False)
    np.add({x}.min({over}, initial=5), False)
    np.add({x} - {x}.max(axis={axis}, keepdims=True), False)
    {x}.{search}({over})
    {x}.{search}({over})
    np.count_nonzero({x}, {over})
    {integers}.sum({over})
    {integers}.prod({over})
    np.bitwise_xor.reduce({integers}, {over})
    np.add({small}.cumsum(axis={axis}), False)
    {integers}.cumsum(axis={axis})
    {integers}.cumsum()
    {integers}.cumprod(axis={axis})
    np.add(np.maximum.accumulate({x}, axis={axis}), False)
    np.logical_or.accumulate({x} > 30, axis={axis})
""")

GATHERS = _lines("""
    {any}[{rows}]
    {any}[..., {columns}]
    {any}[{rows}, ::-1]
    {any}[np.arange(len({any})), ..., np.arange(len({any})) * n % {any}.shape[-1]]
    {any}[np.arange(len({any}))[::-2, None], ..., np.arange({any}.shape[-1])[1:]]
    {any}[[0, -1, 0], None, ..., -1]
    {any}[np.arange(3) + n]
    np.take({any}, {columns}, axis=-1)
    np.take({any}, {integers_y}.clip(-99, 99), mode={mode})
    np.take_along_axis({x}, {x}.argmax(axis={axis}, keepdims=True), axis={axis})
""")

REARRANGEMENTS = _lines("""
    np.concatenate([{any}, {y}], axis={axis})
    np.concatenate([{any}[::-1], {any}, {any}[:n]])
    np.stack([{any}, {y}], axis={axis})
    np.roll({any}, n, axis={axis})
    np.roll({any}, -{count})
    np.roll({any}, (1, -n), axis=({axis}, {axis2}))
    np.pad({any}, [(0, 0)] * ({any}.ndim - 1) + [(1, 2)])
    np.pad({any}, {count}, constant_values=3)
    np.pad({any}, ({count}, 1), mode='edge')
    np.pad({any}, [(0, 0)] * ({any}.ndim - 1) + [(min({count}, {any}.shape[-1] // 2), 0)], mode={padding})
    np.repeat({any}, {count}, axis={axis})
    np.tile({any}, ({count}, 1))
    np.diff({x}, axis={axis})
    np.tril({any}, n - 2)
    np.triu({any}, 1)
    np.add.outer({x}.ravel()[:70], {y}.ravel()[:300])
""")

PRODUCTS = _lines("""
    np.add({small} @ {small_y}.mT, False)
    np.add({small} @ {small_y}, False)
    np.add({small}.mT @ {small_y}, False)
    np.add({small} @ {small}[..., :{width}, :].mT, False)
    np.add({small}[..., :{width}].mT @ {small}, False)
    np.add({small} @ {small}[(0,) * ({x}.ndim - 1)], False)
    np.add(np.maximum({small} @ {small}[..., :{width}, :].mT - 3, 0) * t, False)
    {integers}.astype({narrow}).astype('int32') @ {integers_y}.astype({narrow2}).astype('int32').mT
    {integers} @ {integers}[..., :{width}, :].mT
    np.add(({x} > 1).astype('float16') @ ({x} < 1)[..., :{width}, :].astype('float16').mT, False)
    np.add(np.einsum('...ij,...kj->...ki', {small}, {small_y}), False).copy()
    np.add(np.tensordot({small}, {small_y}, axes=([{axis}], [{axis}])), False)
    np.add(np.vecdot({small}, {small_y}), False)
""")

# The shape of attention, with weights that are whole numbers.
CHAINS = [
    "k = {small}[..., :{width}, :]; s = {small} @ k.mT; w = np.maximum(s - s.max(axis=-1, keepdims=True) + 4, 0); "
    "{v} = np.add((w @ k) / w.sum(axis=-1, keepdims=True), False)",
    "k = {small}[..., :{width}, :]; {v} = np.add(np.clip({small} @ k.mT, -2, 2) @ k + {small}, False)",
    "k = {small}[..., :{width}, :]; {v} = ({small} @ k.mT).argmax(axis=-1)",
]

WRITES = _lines("""
    {x}[{key}] {arithmetic}= {source}
    {x}[{key}] {arithmetic}= {source}
    {x} {arithmetic}= {source}
    {x}[{unit_key}] = {unit_source}
    {x}[{unit_key}] = {unit_source}
    np.add({source}, 1, out={x}[{key}])
    np.multiply({x}, {x}[::-1], out={x}, where={y} > 0)
    np.copyto({x}, {operand}, where={y} > 0)
    {x}[{x} > 1] = n
    {x}[{y} < 0] {arithmetic}= 2
    {x}[{x} > 1] = -{x}[{x} > 1]
    {x}[np.arange(len({x}))[::-2]] {arithmetic}= n
    {x}[{rows}] = {x}[0] + 1
    {x}[..., {columns}] {arithmetic}= 3
    np.add.at({x}, {rows}, {x}.dtype.type(1))
    np.put_along_axis({x}, {x}.argmin(axis={axis}, keepdims=True), 9, axis={axis})
    np.fill_diagonal({x}, n)
    {x}[0], {x}[-1] = {x}[-1] + 1, {x}[0] * 2
    for i in range(3): {x}[1:] {arithmetic}= {x}[:-1]
    for i in range(1, 3): {x}[..., i] = {x}[..., i - 1] * 2
""")

# These round differently from NumPy's, so one may only end a program, which is then judged with a tolerance.
ENDINGS = [
    "k = {floats}[..., :{width}, :]; s = {floats} @ k.mT * 0.125; e = np.exp(s - s.max(axis=-1, keepdims=True)); "
    "{v} = e / e.sum(axis=-1, keepdims=True) @ (k + 4)",
    "e = np.exp({floats} - {floats}.max(axis={axis}, keepdims=True)); {v} = e / e.sum(axis={axis}, keepdims=True)",
    "d = {floats} - {floats}.mean(axis={axis}, keepdims=True); {v} = 2 + d / np.sqrt(d.var({axis}, keepdims=True) + 1)",
    "{v} = np.tanh({floats}) * np.sin({floats} + t) + np.log1p(abs({floats}))",
]

# The refusals that are known. A program that meets one is judged without `strict`, so part of it runs in NumPy.
DECLINED = r"np\.(pad|arange|fill_diagonal) |add\.at |`where` is compiled only|a single bool|of dimension 0|empty mask"

# How often each kind of line is drawn.
WEIGHTS = (
    (POINTWISE, 10),
    (VIEWS, 7),
    (REDUCTIONS, 6),
    (WRITES, 6),
    (PRODUCTS, 3),
    (REARRANGEMENTS, 3),
    (GATHERS, 2),
    (COMPLEX, 2),
    (CHAINS, 1),
)

# Slots that are one of a few words. With a 2 after its name, a slot is drawn a second time.
WORDS = {
    "arithmetic": "+ - *",
    "operator": "+ - * / / // % < >= == != & | ^ << >>",
    "unary": "- ~ abs np.sqrt np.floor np.ceil np.trunc np.rint np.square np.sign np.isnan np.isfinite "
    "np.copy np.ascontiguousarray np.asfortranarray np.zeros_like np.nan_to_num np.logical_not",
    "binary": "np.fmod np.logical_and np.logical_xor np.floor_divide np.greater",
    "extreme": "np.maximum np.minimum np.fmin",
    "search": "argmax argmin any all",
    "count": "1 2 3",
    "width": "1 3 17 64 130 300",
    "order": "'C' 'C' 'F'",
    "mode": "'wrap' 'clip'",
    "padding": "'reflect' 'symmetric' 'wrap'",
    "narrow": "'int8' 'uint8' 'int16'",
}
