"""How far examples/llama.py is from the same code in plain NumPy, on the weights as the gguf package dequantises them.

    python tools/llama_error.py MODEL.gguf ...

Each figure is the largest error of any logit as a share of the largest logit, over a prompt and the steps after it.
"""

import argparse
import sys
from pathlib import Path
from unittest import mock

import gguf
import numpy as np

import stridewise as sw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import llama

PROMPT = 20
TEXT = (
    "The lighthouse stood on a rock two miles from the shore, and for forty years the same family had kept its lamp "
    "burning. Every evening the keeper climbed the stairs, wiped the salt from the glass, and wrote the weather in a "
    "book. On the night of the great storm he wrote only one line."
)


def logits(file, ids):
    model = llama.Llama(file, len(ids))
    steps = range(PROMPT, len(ids))
    return np.stack([model.logits(ids[:PROMPT]), *(model.logits([ids[place]], place) for place in steps)])


def plain_logits(path, ids):
    tensors = {x.name: gguf.quants.dequantize(x.data, x.tensor_type) for x in gguf.GGUFReader(path).tensors}
    uncompiled = {name: getattr(llama, name).__wrapped__ for name in ("embed", "apply_layer", "predict")}
    with mock.patch.multiple(llama, **uncompiled):
        return logits(sw.gguf.File(sw.gguf.load(path).metadata, tensors), ids)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    for path in parser.parse_args().models:
        ids = list(llama.tokenizer_of(sw.gguf.load(path).metadata).encode(TEXT).ids)
        want = plain_logits(path, ids)
        for activations in ("float32", "int8"):
            sw.clear_caches()
            got = logits(sw.gguf.load(path, activations=activations), ids)
            error, agreed = abs(got - want).max() / abs(want).max(), (got.argmax(1) == want.argmax(1)).sum()
            print(f"{path.name} {activations}: error {error:.1e}, the same best token {agreed} times of {len(want)}")


if __name__ == "__main__":
    main()
