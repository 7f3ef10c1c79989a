"""Python threads, forks, exits, interrupts and the libraries that limit pools."""

import functools
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import fresh
import numpy as np
import pytest

import stridewise as sw

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")

THREADED = """
    sw.set_num_threads(3)
    x = np.arange(1 << 20) % 7
    total = sw.jit(lambda x: (x * x).sum(), strict=True)
    assert total(x) == (x * x).sum()
    sines = sw.jit(np.sin, strict=True)  # so costly that any CPU plans it as many tasks
    sines(x)

    def in_child(check):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            try:
                os._exit(0 if check() else 1)
            finally:
                os._exit(2)
        print(os.waitpid(child, 0)[1])
"""
ENDLESS = """
    long = np.ones(1 << 22)
    pairs = sw.jit(lambda x: np.sin(x[:, None] * x[:100_000]).sum(axis=1), strict=True)
    pairs(long[:3000])
"""


@sw.jit(strict=True)
def centred(x):
    return x - x.max(axis=1, keepdims=True)


def test_many_threads_call_and_first_compile_one_function():
    compiled, count = sw.jit(centred.__wrapped__, strict=True), 16
    barrier, before = threading.Barrier(count), sw.stats().traces

    def call(number):
        x = np.random.default_rng(number).integers(0, 99, (300 + number, 400)).astype(["f4", "i2"][number % 2])
        barrier.wait()
        return all(np.array_equal(compiled(x), centred.__wrapped__(x)) for _ in range(40))

    with ThreadPoolExecutor(count) as pool:
        assert all(pool.map(call, range(count)))
    assert sw.stats().traces - before == 2


def test_caches_and_the_thread_count_may_change_under_running_calls():
    x, threads = np.arange(200_000.0).reshape(500, 400), sw.get_num_threads()
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(lambda: np.array_equal(centred(x), centred.__wrapped__(x))) for _ in range(600)]
        for number, result in enumerate(results[::20]):
            result.result()
            sw.clear_caches()
            sw.set_num_threads(1 + number % 5)
    sw.set_num_threads(threads)
    assert all(result.result() for result in results)


@linux
def test_no_worker_is_left_at_a_fork_for_python_to_warn_of():
    code = """
        os.register_at_fork(after_in_parent=lambda: print(len(os.listdir("/proc/self/task"))))
        for _ in range(20):
            in_child(lambda: True)
            assert sines(x).any() and len(os.listdir("/proc/self/task")) == 3
    """
    done = fresh.run(THREADED, code, OPENBLAS_NUM_THREADS=1, PYTHONWARNINGS="always")
    assert (done.stdout.split(), done.stderr) == (["1", "0"] * 20, "")


def test_workers_flush_subnormals_if_their_caller_does():
    pytest.importorskip("torch")
    code = """
        import torch
        small = np.full(1 << 22, 1e-20, np.float32)
        squares = sw.jit(lambda x: np.sin(x) * x, strict=True)
        for flush in False, True, False:
            flush &= torch.set_flush_denormal(flush)
            assert all(np.count_nonzero(squares(small).view("i4")) == small.size * (not flush) for _ in range(5))
    """
    fresh.output(THREADED, code)


@linux
def test_a_child_of_any_thread_has_a_pool_of_its_own():
    code = """
        def check():
            return total(x) == (x * x).sum() and sines(x).any() and len(os.listdir("/proc/self/task")) == 3

        in_child(check)
        threading.Thread(target=in_child, args=[check]).start()
    """
    assert fresh.output(THREADED, code).split() == ["0"] * 2


@posix
def test_a_fork_while_other_threads_compile_and_run():
    code = """
        def churn():
            for n in range(10**6):
                shared(np.ones((2,) * (n % 5) + (n + 5,), "f4"))

        def run():
            while True:
                total(x)

        shared = sw.jit(lambda x: np.exp(x).sum(), strict=True, static_sizes=True)
        for job in churn, run:
            threading.Thread(target=job, daemon=True).start()
        for _ in range(8):
            time.sleep(0.013)
            in_child(lambda: shared(np.zeros(9)) == 9 and total(x) == (x * x).sum())
    """
    assert fresh.output(THREADED, code, STRIDEWISE_CACHE_DIR=os.devnull).split() == ["0"] * 8


def test_kernels_that_compile_side_by_side_survive_interrupts():
    code = """
        import gc
        from stridewise.codegen import emit

        def f(x):
            return np.exp(x).sum(axis=0), np.sin(x.T)[::2], x @ x, x.argmax(axis=1)

        def interrupt(frame, event, _):
            global left
            if frame.f_code.co_filename == emit.__file__:
                if event == "line" and (left := left - 1) == 0 and frame.f_code.co_name != "_emit":
                    raise KeyboardInterrupt
                return interrupt

        compiled, x, most = sw.jit(f, strict=True), np.eye(50), 0
        sw.jit(np.negative)(x)  # builds the runtime
        for lines in range(1, 1000, 7):
            left = lines
            sys.settrace(interrupt)
            try:
                results = compiled(x)
                break
            except KeyboardInterrupt:
                most = max(most, len(emit._under_way))
            finally:
                sys.settrace(None)
            gc.collect()
        print(most > 1, all(np.allclose(*pair) for pair in zip(results, f(x))))
    """
    assert fresh.output(code, STRIDEWISE_CACHE_DIR=os.devnull, STRIDEWISE_NUM_THREADS=3) == "True True"


def test_spawned_workers_take_compiled_functions():
    x = np.arange(12.0).reshape(3, 4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for compiled in (centred, sw.jit(functools.partial(np.multiply, 2))):
            np.testing.assert_array_equal(pool.submit(compiled, x).result(), compiled.__wrapped__(x))


@pytest.mark.parametrize("work", ["pairs(long)", "pairs(long[:300])", "sw.jit(np.exp, static_sizes=True)(long[:n])"])
def test_exit_with_work_under_way(work):
    code = f"""
        def work():
            for n in range(10**9):
                {work}

        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.25)
        sys.exit(7)
    """
    done = fresh.run(ENDLESS, code, STRIDEWISE_NUM_THREADS=3)
    assert (done.returncode, done.stderr) == (7, "")


@posix
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_work_that_would_take_minutes(threads):
    code = '''
        def steps(x):
            for _ in range(30):
                x = np.sin(x[:, None] * x[:100_000]).sum(axis=1)
            return x

        plan = sw.jit(steps, strict=True)
        plan(long[:3000])
        loop = sw.stablehlo.load("""
            func.func @main(%start: tensor<i64>) -> tensor<i64> {
              %one = stablehlo.constant dense<1> : tensor<i64>
              %end = stablehlo.while(%i = %start) : tensor<i64>
              cond {
                %go = stablehlo.compare GT, %i, %one : (tensor<i64>, tensor<i64>) -> tensor<i1>
                stablehlo.return %go : tensor<i1>
              } do {
                %next = stablehlo.subtract %i, %one : tensor<i64>
                stablehlo.return %next : tensor<i64>
              }
              return %end : tensor<i64>
            }""")
        loop(np.int64(5))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for call in lambda: pairs(long), lambda: plan(long), lambda: loop(np.int64(2**62)):
            try:
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                call()
            except KeyboardInterrupt:
                print(np.allclose(pairs(long[:3000]), 3000 * np.sin(1)))
    '''
    assert fresh.output(ENDLESS, code, STRIDEWISE_NUM_THREADS=threads).split() == ["True"] * 3


@posix
def test_a_handler_that_returns_does_not_disturb_the_call():
    code = """
        def handle(*_):
            seen.append(pairs(long[:3000])[0])
            signal.setitimer(signal.ITIMER_REAL, 0.05 * (len(seen) < 4))

        seen, n = [], 4000
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        while len(seen) < 4:
            assert np.allclose(pairs(long[: (n := n * 3 // 2)]), n * np.sin(1))
        assert np.allclose(seen, 3000 * np.sin(1))
    """
    fresh.output(ENDLESS, code, STRIDEWISE_NUM_THREADS=2)


@linux
def test_an_idle_pool_sleeps():
    code = """
        def switches():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            lines = [line for task in sorted(others) for line in open(f"/proc/self/task/{task}/status")]
            return [line.split()[1] for line in lines if line.startswith(("State", "voluntary"))]

        while "R" in (before := switches()):
            time.sleep(0.01)
        time.sleep(0.2)
        print(before[::2], switches() == before)
    """
    assert fresh.output(THREADED, code, OPENBLAS_NUM_THREADS=1) == "['S', 'S'] True"


@linux
def test_threadpoolctl_sees_and_limits_the_pool():
    pytest.importorskip("threadpoolctl")
    code = """
        from threadpoolctl import threadpool_info, threadpool_limits

        def report():
            sw.jit(np.exp)(np.ones(1 << 20))
            [pool] = [pool for pool in threadpool_info() if pool["user_api"] == "stridewise"]
            print(pool["num_threads"], len(os.listdir("/proc/self/task")))

        with threadpool_limits(1):
            report()
        report()
    """
    assert fresh.output(code, STRIDEWISE_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1) == "1 1\n3 3"


@pytest.mark.parametrize("ours, theirs, count", [("", "5", 5), ("", " 4,2", 4), ("3", "5", 3), ("", "auto", None)])
def test_omp_num_threads_counts_when_ours_is_unset(monkeypatch, ours, theirs, count):
    monkeypatch.setenv("STRIDEWISE_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", theirs)
    assert sw.settings.requested_threads() == count
