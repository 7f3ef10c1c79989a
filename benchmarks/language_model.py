"""examples/llama.py beside llama.cpp: tokens a second, the wait for the first token, and memory.

    python benchmarks/language_model.py MODEL.gguf ...

llama.cpp is timed if llama-cpp-python is installed. Build it for this CPU, since generic builds are far slower:

    CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import stridewise as sw

EXAMPLE = Path(__file__).parents[1] / "examples" / "llama.py"
sys.path.insert(0, str(EXAMPLE.parent))
import llama  # noqa: E402

IDS = list(range(100, 612))
TESTS = {"pp512": [IDS], "tg128": [[token] for token in IDS[:128]]}


def stridewise(path, activations):
    return llama.Llama(sw.gguf.load(path, activations=activations), len(IDS)).logits


def llama_cpp(path):
    from llama_cpp import Llama

    threads = sw.get_num_threads()
    model = Llama(str(path), n_ctx=1024, n_batch=512, n_threads=threads, n_threads_batch=threads, verbose=False)

    def evaluate(ids, start):
        if not start:
            model.reset()
        model.eval(ids)

    return evaluate


def rates(engines, batches, rounds):
    """Each engine's best. They take turns, so that all of them meet the same disturbances."""
    best = dict.fromkeys(engines, 0.0)
    for _ in range(rounds):
        for name, evaluate in engines.items():
            began, start = time.perf_counter(), 0
            for batch in batches:
                evaluate(batch, start)
                start += len(batch)
            best[name] = max(best[name], start / (time.perf_counter() - began))
    return best


def report_speed(path, rounds):
    sw.clear_caches()
    engines = {"float32": stridewise(path, "float32")}
    if any(isinstance(tensor, sw.Tensor) for tensor in sw.gguf.load(path).tensors.values()):
        engines["int8"] = stridewise(path, "int8")
    if importlib.util.find_spec("llama_cpp"):
        engines["llama.cpp"] = llama_cpp(path)
    for test, batches in TESTS.items():
        # Prompts stay in float32 whatever the option says.
        best = rates(engines, batches, rounds)
        peer = best.pop("llama.cpp", None)
        ours = (f"{name} {rate:.1f}" + (f" ({rate / peer:.2f}x)" if peer else "") for name, rate in best.items())
        print(f"  {test}:", *ours, *[f"llama.cpp {peer:.1f}"] if peer else [], sep="  ", flush=True)


def whole_process(cache, path, prompt, count):
    """The seconds and the peak megabytes of one run of the example."""
    command = [sys.executable, EXAMPLE, path, "--ids", ",".join(map(str, IDS[:prompt])), "-n", str(count)]
    began, environment = time.perf_counter(), os.environ | {"STRIDEWISE_CACHE_DIR": cache}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the example failed on {path}")
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def report_start(path):
    with tempfile.TemporaryDirectory() as cache:
        run = partial(whole_process, cache, path)
        (cold, _), (warm, _), (_, peak) = run(5, 1), run(5, 1), run(len(IDS), 16)
    beyond = peak - (path.stat().st_size + llama.Llama(sw.gguf.load(path), len(IDS) + 15).cache.nbytes) / 1e6
    print(f"  a new process gives its first token in {cold:.1f} s, or {warm:.1f} s with its kernels on disk")
    print(f"  peak memory after 512 + 16 tokens: {peak:.0f} MB, which is {beyond:.0f} beyond the file and the cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="the first one compiles (default: %(default)s)")
    args = parser.parse_args()
    for path in args.models:  # first, since a child's peak memory starts from this process's
        print(path.name)
        report_start(path)
    for path in args.models:
        print(f"{path.name}, tokens a second on {sw.get_num_threads()} threads")
        report_speed(path, args.rounds)


if __name__ == "__main__":
    main()
