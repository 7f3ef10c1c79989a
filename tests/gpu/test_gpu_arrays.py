"""Arrays on the device: DLPack and its streams, memory, what runs on the CPU instead, and bad input."""

import gc
import pickle
import sys
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import tensors
from judge import assert_same
from tensors import Tensor, tensor

import stridewise as sw
from stridewise import stablehlo
from stridewise.backends.cuda import driver
from stridewise.layout import device, dlpack

X = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


def cuda(function, strict=True):
    return sw.jit(function, strict=strict, backend="cuda")


def spread(x):
    return x - x.max(-1, keepdims=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", ml_dtypes.bfloat16, "f4", "c16"])
def test_tensors_of_any_layout_give_tensors(dtype):
    compiled, whole = cuda(lambda x: x + x), X.astype(dtype)
    for x in whole, whole.transpose(2, 0, 1)[1:, ::-1, ::2], np.broadcast_to(whole[0], X.shape), whole[:0]:
        got = compiled(tensor(x))
        assert type(got) is Tensor and (not x.size or got.strides == (x + x).strides)
        assert_same(got.numpy(), x + x)


def test_a_warm_call_copies_nothing_and_does_not_wait(simulator):
    compiled, x = cuda(lambda x, scale: (spread(x * scale).sum(), np.array([1, 2, 3, 4, 5, 6]) * x)), tensor(X)
    compiled(x, 1.0)
    simulator.calls.clear()
    total, _ = compiled(x, 2.0)
    assert simulator.calls["cuLaunchKernel"] and not [
        name for name in simulator.calls if "cpy" in name or "Sync" in name
    ]
    assert total.shape == () and total.numpy() == spread(X * 2).sum()


def test_writes_and_views_are_the_callers_own():
    def f(x, state):
        x[::2] += 1
        state.total = y = x.sum(0)
        return x, x[1:].T, {"row": y[1]}, float(y[0, 0])

    x, state, host, host_state = tensor(X), SimpleNamespace(), X.copy(), SimpleNamespace()
    (same, view, rest, number), want = cuda(f)(x, state), f(host, host_state)
    assert same is x and view.address == x.address + X.strides[0] and number == want[3]
    assert rest["row"].address == state.total.address + 24
    for got, expected in ((x, host), (view, want[1]), (state.total, host_state.total)):
        assert_same(got.numpy(), expected)


def test_a_write_with_no_result_is_ordered_before_the_callers_stream():
    def double(x):
        x *= 2

    cuda(double)(x := tensor(X))
    assert_same(x.numpy(), X * 2)


def test_a_row_that_values_choose_is_a_view():
    got = cuda(lambda x: x[x[:, 0, 0].argmax()])(x := tensor(X))
    assert got.address == x.address + 3 * X.strides[0] and got.shape == (5, 6)


def test_tensors_that_overlap():
    def shift(a, b):
        a += b

    x, host = tensor(X), X.copy()
    cuda(shift)(x.view(lambda x: x[1:]), x.view(lambda x: x[:-1]))
    shift(host[1:], host[:-1])
    assert_same(x.numpy(), host)


def test_a_read_only_tensor_is_not_written():
    def clear(x):
        x[...] = 0

    with pytest.raises(ValueError, match="read-only"):
        cuda(clear, strict=False)(tensor(np.broadcast_to(X, X.shape)))


def test_ndarrays_beside_tensors_are_copied_in_and_out():
    def f(x, out):
        out += x
        return out * 2

    out = np.ones_like(X)
    assert_same(cuda(f)(tensor(X), out).numpy(), (X + 1) * 2)
    assert_same(out, X + 1)


def test_memory_goes_back_to_the_pool_once_its_readers_have_finished(simulator):
    compiled, x = cuda(lambda x: (x.sum(0) / x.sum())[1:]), tensor(X)
    before = dict(simulator.live)
    pending = compiled(x).start_reading()
    gc.collect()
    assert simulator.live == before
    cuda(spread)(X)  # this waits for our stream, where the memory is freed
    tensors.synchronize()
    assert_same(pending, (X.sum(0) / X.sum())[1:])


def test_threads_share_a_function():
    compiled, results = cuda(spread), {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: compiled(X * n)})) for n in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for n in range(4):
        assert_same(results[n], spread(X * n))


def test_pytorch_and_we_read_each_others_capsules():
    """With no GPU, the capsules are of host memory, and only say otherwise."""
    torch = pytest.importorskip("torch")

    class Relabelled:
        def __init__(self, array, place):
            self._array, self._place = array, place

        def __dlpack_device__(self):
            return self._place, 0

        def __dlpack__(self, stream=None, **options):
            capsule = self._array.__dlpack__(**options)
            dlpack.opened(capsule)[0].device_type = self._place
            return capsule

    for dtype in torch.bool, torch.int16, torch.bfloat16, torch.complex64:
        theirs = torch.arange(24).reshape(4, 6).to(dtype).T[1:, ::2]
        ours = device.from_dlpack(Relabelled(theirs, dlpack.CUDA))
        back = torch.from_dlpack(Relabelled(device.Offer(ours), 1))
        assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride()) and torch.equal(back, theirs)


@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
def test_real_libraries(stand_in, library):
    if stand_in:
        pytest.skip("it needs a GPU")
    module = pytest.importorskip(library)
    if library == "torch":
        with module.cuda.stream(module.cuda.Stream()):
            got = cuda(lambda x: spread(x)[::-1])(x := module.tensor(X, device="cuda") * 1)
            host = got.cpu().numpy()
    else:
        got = cuda(lambda x: spread(x)[::-1])(x := getattr(module, "numpy", module).asarray(X) * 1)
        host = got.get() if library == "cupy" else np.asarray(got)
    assert type(got) is type(x)
    np.testing.assert_array_equal(host, spread(X)[::-1])


@pytest.mark.parametrize(("package", "view"), [("torch", np.s_[::-1]), ("jaxlib", np.s_[:, ::2])])
def test_a_layout_that_the_library_lacks_is_copied(monkeypatch, package, view):
    monkeypatch.setattr(Tensor, "__module__", package)
    monkeypatch.setattr(Tensor, "__array_namespace__", lambda self: tensors, raising=False)
    got = cuda(lambda x: (x + 1)[view])(tensor(X)).numpy()
    assert got.flags.c_contiguous and np.array_equal(got, (X + 1)[view])


MODULE = """func.func @main(%x: tensor<?xf32>, %n: tensor<i32>) -> tensor<?xf32> {
  %y = stablehlo.multiply %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""


def test_stablehlo_modules():
    x = X.ravel()
    assert_same(stablehlo.load(MODULE, strict=True, backend="cuda")(tensor(x), 3).numpy(), x * x)
    with pytest.raises(sw.Error, match='backend="cuda"'):
        stablehlo.load(MODULE)(tensor(x), 3)


def test_a_profile_gives_the_result_on_the_device():
    profile = cuda(spread).profile(tensor(X))
    assert any("max" in row.what for row in profile.rows) and np.array_equal(profile.result.numpy(), spread(X))


def test_the_back_end_survives_pickling():
    assert_same(pickle.loads(pickle.dumps(cuda(spread)))(tensor(X)).numpy(), spread(X))


# What runs on the CPU


def test_a_library_call_between_kernels():
    assert_same(cuda(lambda x: np.sort(-x) * 2, strict=False)(tensor(X)).numpy(), np.sort(-X) * 2)


def test_a_function_with_a_break_runs_on_copies():
    seen = []

    def f(x, y):
        x += 1
        seen.append(x.tolist()[0][0][0])
        return x, y[1], [y * 2]

    x = tensor(X)
    with pytest.warns(sw.FallbackWarning, match="runs on the CPU, on copies") as caught:
        compiled = cuda(f, strict=False)
        compiled(x, x.view(lambda x: x[1:]))
        same, view, [new] = compiled(x, x.view(lambda x: x[1:]))
    assert len(caught) == 1 and seen == [1, 2] and same is x and view.address == x.address + 2 * X.strides[0]
    assert_same(new.numpy(), (X[1:] + 2) * 2)
    assert_same(x.numpy(), X + 2)


LOOP = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %limit = stablehlo.constant dense<100.0> : tensor<f32>
  %y = stablehlo.while(%v = %x) : tensor<f32> cond {
    %go = stablehlo.compare LT, %v, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %twice = stablehlo.add %v, %v : tensor<f32>
    stablehlo.return %twice : tensor<f32>
  }
  return %y : tensor<f32>
}"""


def test_what_the_back_end_declines_is_compiled_for_the_cpu():
    x = tensor(np.array(3, np.float32))
    with pytest.warns(sw.FallbackWarning, match="has no threads for this loop"):
        assert stablehlo.load(LOOP, backend="cuda")(x).numpy() == 192
    with pytest.raises(sw.Error, match="has no threads for this loop"):
        stablehlo.load(LOOP, strict=True, backend="cuda")(x)


# Bad input


def test_a_tensor_on_the_gpu_needs_the_option():
    compiled = sw.jit(spread)
    for _ in range(2):
        with pytest.raises(sw.Error, match='on a GPU; compile with backend="cuda"'):
            compiled(tensor(X))
        assert_same(compiled(X), spread(X))


def test_a_device_array_is_never_read_by_the_host():
    array = device.from_dlpack(tensor(X))
    assert repr(array) == "<float32[4, 5, 6] on a GPU>"
    for read in (lambda x: x[0, 0, 0], lambda x: x + 1, np.sum, list):
        with pytest.raises(sw.Error):
            read(array)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("devices", 0, "found no GPU"),
        ("version", 12020, r"CUDA 12\.5, not 12\.2"),
        ("capability", (7, 0), r"needs compute capability 7\.5"),
        ("capacity", 100, "no room for 480 more bytes"),
        ("capacity", 600, "no room for"),
    ],
)
def test_an_unfit_device_gets_one_error_and_the_next_call_works(simulator, monkeypatch, name, value, message):
    compiled = cuda(spread, strict=False)
    with monkeypatch.context() as patch, pytest.raises(sw.Error, match=message):
        patch.setattr(simulator, name, value)
        compiled(X)
    assert not simulator.live
    assert_same(compiled(X), spread(X))


def test_no_driver_and_no_bindings(simulator, monkeypatch):
    def no_library(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    monkeypatch.setattr(simulator, "cuInit", no_library)
    with pytest.raises(sw.Error, match="needs NVIDIA's driver"):
        cuda(spread)(X)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(driver, "bindings", UNCACHED_BINDINGS)
    with pytest.raises(sw.Error, match=r"^backend=\"cuda\" needs NVIDIA's bindings: pip install 'stridewise\[cuda\]'"):
        cuda(spread)(X)
    assert ".entry kernel" in cuda(spread).explain(X).assembly()


UNCACHED_BINDINGS = driver.bindings.__wrapped__


def test_arrays_on_two_devices(simulator):
    compiled = cuda(lambda x, y: x + y)
    with pytest.raises(sw.Error, match="on one GPU, and these are on 0 and 1"):
        compiled(tensor(X), tensor(X, gpu=1))
    got = compiled(tensor(X, gpu=1), tensor(X, gpu=1))
    assert got.gpu == 1 and np.array_equal(got.numpy(), X + X)


def test_ptx_is_kept_on_disk(tmp_path, monkeypatch):
    from stridewise.backends.cuda import job

    monkeypatch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path))
    counts = []
    for _ in range(2):
        job._ptx.cache_clear()
        before = sw.stats()
        cuda(spread)(X)
        counts.append((sw.stats().compiles - before.compiles, sw.stats().disk_hits - before.disk_hits))
    assert counts == [(1, 0), (0, 1)]
