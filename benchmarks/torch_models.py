"""Time models through `torch.compile(backend="stridewise")`, beside eager PyTorch and Inductor.

    python benchmarks/torch_models.py [--cold] [--contenders eager,inductor,stridewise] [MODEL ...]

It needs torch and transformers, which downloads MiniLM and GPT-2, and a C++ compiler for Inductor. Each result is first
compared with eager PyTorch's. Contenders take turns, and the best time of each counts. With --cold, each first result
is also timed in a new process with empty caches.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

os.environ["USE_HUB_KERNELS"] = "0"  # or transformers would swap layers for downloaded ones

import torch
import transformers
from torch import nn


def inference(model, *inputs):
    def bound(compile_):
        run = compile_(model.eval())
        return torch.no_grad()(lambda: run(*inputs)[0])

    return bound


def minilm(batch=8, length=64):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    mask = torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
    return inference(model, torch.randint(1000, 20000, (batch, length)), mask.long())


def gpt2(length=64):
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
    return inference(model, torch.randint(0, 50000, (1, length)))


def resnet18(batch=1):
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return inference(transformers.ResNetForImageClassification(config), torch.randn(batch, 3, 224, 224))


def training(batch=8, length=64, width=128, words=1000):
    """The forward and backward passes of four layers. The result is every gradient."""
    layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(words, width), *layers, nn.Linear(width, words))
    ids, targets = torch.randint(0, words, (2, batch, length))

    def bound(compile_):
        loss = compile_(lambda: nn.functional.cross_entropy(model(ids).flatten(0, 1), targets.flatten()))
        return lambda: torch.autograd.grad(loss(), list(model.parameters()))

    return bound


MODELS = {model.__name__: model for model in (minilm, gpt2, resnet18, training)}


def contender(name):
    return (lambda model: model) if name == "eager" else (lambda model: torch.compile(model, backend=name))


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def first_result(model, name):
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "STRIDEWISE_CACHE_DIR"), empty)
        command = [sys.executable, __file__, "--first", "--contenders", name, model]
        return float(subprocess.run(command, env=os.environ | caches, check=True, stdout=subprocess.PIPE).stdout)


def warm_times(bound, names, rounds):
    runs, expected = {name: bound(contender(name)) for name in names}, bound(contender("eager"))()
    for run in runs.values():
        torch.testing.assert_close(run(), expected, rtol=1e-3, atol=1e-4)
    times = {name: [] for name in names}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(0.2)  # until the last contender's threads have stopped spinning
            times[name] += [seconds(run) for _ in range(5)]
    return {name: min(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--contenders", default="eager,inductor,stridewise")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--first", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names, ratios = options.contenders.split(","), []
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for model in options.models:
        torch.manual_seed(0)
        bound = MODELS[model]()
        if options.first:
            print(seconds(lambda: bound(contender(names[0]))()))  # noqa: B023
            return
        times = warm_times(bound, names, options.rounds)
        ratios.append(min(times[name] for name in names if name != "stridewise") / times["stridewise"])
        print(f"{model:9}", *(f"{name} {1e3 * t:7.2f} ms " for name, t in times.items()), f"{ratios[-1]:.2f}x")
        if options.cold:
            print(" " * 9, *(f"{name} {first_result(model, name):.1f} s cold " for name in names if name != "eager"))
        torch.compiler.reset()
    print(f"geomean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}, beside the faster of the others")


if __name__ == "__main__":
    main()
