"""A compiled function over an array several times larger than a Dask worker's memory.

usage: python examples/dask_blocks.py [GIGABYTES]
"""

import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import stridewise as sw

COLUMNS, ROWS_IN_A_BLOCK = 1000, 4000
WORKER_MEMORY = 10**9


@sw.jit(strict=True)
def entropy(logits):
    """Of the softmax of each row."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    weights = np.exp(shifted)
    total = weights.sum(axis=1)
    return np.log(total) - (weights * shifted).sum(axis=1) / total


def main(gigabytes: float = 4) -> None:
    shape = int(gigabytes * 1e9) // (4 * COLUMNS), COLUMNS
    logits = da.random.default_rng(0).random(shape, np.float32, chunks=(ROWS_IN_A_BLOCK, COLUMNS))
    entropies = logits.map_blocks(entropy, drop_axis=1, dtype=np.float32)

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit=WORKER_MEMORY, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        print(f"{logits.nbytes / 1e9:g} GB, on workers of {WORKER_MEMORY / 1e9:g} GB")
        print(f"mean entropy: {entropies.mean().compute():.4f}")
        for stats in client.run(sw.stats).values():
            print(f"a worker: {stats}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
