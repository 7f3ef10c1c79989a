"""Arrays of other libraries are read and written where they lie. Labelled ones keep their own rules."""

import array
import ctypes
import inspect
import pickle
import typing

import ml_dtypes
import numpy as np
import pytest
from judge import assert_same

import stridewise as sw
from stridewise.layout import dlpack, foreign

same = sw.jit(lambda x: x, strict=True)


def spread(x):
    return x * 2 - x.max(axis=-1, keepdims=True)


def double(x):
    x *= 2


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Exporter:
    """Speaks only DLPack, for an ndarray that it says is on `device`."""

    def __init__(self, array, device=1):
        self._array, self._device = array, device

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device, 0


def test_any_exporter_of_dlpack():
    x = np.arange(24.0).reshape(4, 6)[::-1, ::2]
    assert_same(sw.jit(spread, strict=True)(Exporter(x)), spread(x))
    assert np.shares_memory(same(Exporter(x)), x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sw.jit(double)(Exporter(x))


def test_a_write_to_an_exporters_copy_is_refused_rather_than_lost():
    class Copier(Exporter):
        def __dlpack__(self, **options):
            return super().__dlpack__(**options | {"copy": True})

    assert_same(same(Copier(np.ones(3))), np.ones(3))
    with pytest.raises(ValueError, match="read-only"):
        sw.jit(double)(Copier(np.ones(3)))


class Relabeller(Exporter):
    """Sets one byte of the DLManagedTensorVersioned that it hands out."""

    def __init__(self, array, offset, value):
        super().__init__(array)
        self._change = offset, value

    def __dlpack__(self, **options):
        capsule, (offset, value) = super().__dlpack__(**options), self._change
        self.byte = ctypes.c_uint8.from_address(dlpack._capsule_pointer(capsule, b"dltensor_versioned") + offset)
        self.byte.value = value
        return capsule


def test_bfloat16_is_read_and_the_exporters_struct_is_left_as_it_was():
    x = np.arange(5).astype(ml_dtypes.bfloat16)
    view = foreign.as_ndarray(exporter := Relabeller(x.view(np.uint16), offset=52, value=4))
    assert_same(view, x)
    assert exporter.byte.value == 4


def test_what_is_not_a_live_tensor_of_a_known_version_is_refused():
    class Reuser(Exporter):
        def __dlpack__(self, **options):
            return vars(self).setdefault("capsule", super().__dlpack__(**options))

    with pytest.raises(sw.Error, match="DLPack 2"):
        same(Relabeller(np.ones(3), offset=0, value=2))
    foreign.as_ndarray(reuser := Reuser(np.ones(3)))
    with pytest.raises(sw.Error, match="no unused"):
        same(reuser)


def test_an_array_on_a_gpu_is_refused_also_when_warm():
    compiled = sw.jit(spread)
    for _ in range(2):
        with pytest.raises(sw.Error, match=r"on a GPU.*copy it to the CPU"):
            compiled(Exporter(np.ones(5), device=2))
        compiled(Exporter(np.ones(5)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64", "uint8", "complex64"])
def test_torch_tensors_of_any_strides(torch, dtype):
    compiled = sw.jit(lambda x: x + x, strict=True)
    whole = torch.arange(120).reshape(4, 5, 6).to(getattr(torch, dtype))
    for x in whole, whole.permute(2, 0, 1)[1:, :, ::2], whole[:1].expand(3, 5, 6), whole[1, 2, 3], whole[:0]:
        expected = np.array((x + x).tolist()).reshape(x.shape).astype(getattr(ml_dtypes, dtype, dtype))
        assert_same(compiled(x), expected[()])
        assert not x.numel() or same(x).ctypes.data == x.data_ptr()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="older NumPy takes DLPack as read-only")
def test_writes_reach_a_tensor_and_see_its_overlaps(torch):
    def add(a, b):
        a += b

    x = torch.arange(40.0)
    sw.jit(add, strict=True)(x[1:], x[:-1])
    assert x.tolist() == [0, *range(1, 79, 2)]


def test_tensors_in_containers_and_keywords(torch):
    compiled = sw.jit(lambda x, *, weights: x @ weights["w"][0], strict=True)
    before = sw.stats().traces
    for n in range(3, 6):
        assert_same(compiled(torch.ones(2, n), weights={"w": [torch.ones(n, 2)]}), np.full((2, 2), n, "f4"))
    assert sw.stats().traces - before <= 2


def test_tensors_whose_memory_is_not_their_meaning_are_refused(torch):
    z = torch.full((3,), 1j)
    for x, reason in [
        (torch.ones(3, requires_grad=True), "requires grad.*detach"),
        (z.conj(), "conjugate"),
        (z.conj().imag, "resolve_neg"),
        (torch.ones(3).to_sparse(), "strided"),
        (torch.ones(3, device="meta"), "meta"),
        (torch.ones(3).to(torch.float8_e5m2), "dtype"),
    ]:
        same(torch.ones(3))
        with pytest.raises(sw.Error, match=reason):
            same(x)


def test_a_function_that_falls_back_gets_ndarrays_too():
    compiled = sw.jit(lambda x: type(x) if x[0] > 0 else None)
    with pytest.warns(sw.FallbackWarning):
        assert [compiled(Exporter(np.ones(3))) for _ in range(2)] == [np.ndarray] * 2


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_jax_arrays_are_read_but_never_written(dtype):
    x = np.arange(24).reshape(4, 6).astype(dtype)
    theirs = pytest.importorskip("jax.numpy").array(x)
    assert_same(sw.jit(spread, strict=True)(theirs), spread(x))
    assert same(theirs).ctypes.data == theirs.unsafe_buffer_pointer()
    with pytest.raises(ValueError, match="read-only"):
        sw.jit(double)(theirs)


def test_memmaps_as_arguments_and_captured(tmp_path):
    x = np.arange(60.0).reshape(6, 10)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    assert_same(sw.jit(lambda y: spread(y) + mapped.T, strict=True)(mapped.T), spread(x.T) + x.T)
    sw.jit(double, strict=True)(mapped[::2])
    mapped.flush()
    double(x[::2])
    assert_same(np.load(tmp_path / "x.npy"), x)
    with pytest.raises(ValueError, match="read-only"):
        sw.jit(double)(np.load(tmp_path / "x.npy", mmap_mode="r"))


def test_the_buffer_protocol():
    compiled = sw.jit(lambda buffer: double(np.asarray(buffer)), strict=True)
    for buffer in array.array("f", [1, 2]), bytearray([1, 2]), (ctypes.c_int16 * 2)(1, 2), memoryview(np.arange(1, 3)):
        compiled(buffer)
        assert list(buffer) == [2, 4]
    assert_same(sw.jit(np.asarray, strict=True)(memoryview(b"abcd")[::-2]), np.uint8([100, 98]))
    assert same(b"abcd") == b"abcd"


@pytest.mark.parametrize("function", [lambda b: b[0] + b[1], lambda b: b * 2, lambda b: b + b, lambda b: b == b[:]])
@pytest.mark.parametrize("buffer", [bytearray([200, 100]), array.array("B", [200, 100])])
def test_a_buffer_keeps_its_own_arithmetic(function, buffer):
    with pytest.warns(sw.FallbackWarning, match="np.asarray"):
        assert repr(sw.jit(function)(buffer)) == repr(function(buffer))


def test_pandas_keeps_its_alignment():
    pd = pytest.importorskip("pandas")
    a, b = pd.Series([1.0, 2.0], ["x", "y"]), pd.Series([10.0, 20.0], ["y", "x"])
    for function in lambda a, b: a + b, lambda a, b: np.add(a, b), lambda a, b: a.to_frame() - b.to_frame():
        with pytest.warns(sw.FallbackWarning):
            assert sw.jit(function)(a, b).equals(function(a, b))
    assert_same(sw.jit(np.add, strict=True)(a.to_numpy(), b.to_numpy()), np.array([11.0, 22.0]))


def test_xarray_keeps_its_alignment_and_apply_ufunc_compiles():
    xr = pytest.importorskip("xarray")
    a = xr.DataArray(np.arange(9.0).reshape(3, 3), dims=["x", "y"])
    with pytest.warns(sw.FallbackWarning):
        assert sw.jit(lambda a, b: a - b)(a, a.T).equals(a * 0)
    result = xr.apply_ufunc(sw.jit(spread, strict=True), a, input_core_dims=[["x"]], output_core_dims=[["x"]])
    assert result.T.equals(a * 2 - a.max("x"))


def test_subclasses_keep_their_own_arithmetic():
    masked = np.ma.array([1.0, 2.0, 4.0], mask=[0, 1, 0])
    with pytest.warns(sw.FallbackWarning):
        assert sw.jit(lambda x: x.sum())(masked) == 5


def scale(x: np.ndarray, /, by: float = 2.0, *, shift: int = 0) -> np.ndarray:
    """Scale, then shift."""
    return x * by + shift


def test_jit_keeps_the_name_the_docstring_and_the_signature():
    for compiled in sw.jit(scale), pickle.loads(pickle.dumps(sw.jit(scale))):
        assert (compiled.__name__, compiled.__doc__, compiled.__module__) == ("scale", scale.__doc__, __name__)
        assert inspect.signature(compiled) == inspect.signature(scale)
        assert typing.get_type_hints(compiled) == typing.get_type_hints(scale)


def test_numba_and_stridewise_share_one_llvm():
    numba = pytest.importorskip("numba")
    x = np.arange(50.0)
    theirs, ours = numba.njit(scale), sw.jit(scale, strict=True)
    for y in x, x[::2].astype(np.int32):
        assert_same(ours(theirs(y, 2.0, 1)), scale(scale(y, shift=1)))


def test_autograd_notices_a_write_to_a_tensor():
    torch = pytest.importorskip("torch")

    @sw.jit(strict=True)
    def double(x):
        x *= 2

    for _ in range(2):
        weights, saved = torch.ones(3, requires_grad=True), torch.ones(3)
        loss = (weights * saved).sum()
        double(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
