"""A quick share of the fuzzer of Python's semantics."""

import pytest
from random_python import Story


@pytest.mark.long
@pytest.mark.parametrize("batch", range(4))
def test_random_stories(batch):
    seeds = range(30 * batch, 30 * batch + 30)
    compiled = [Story(seed).check("reference" if seed % 8 else "cpu") for seed in seeds]
    assert sum(compiled) > len(seeds) / 3  # one that is left to Python proves little


def test_the_fuzzer_notices_a_stale_result(monkeypatch):
    def remembering(function, backend):
        results = []
        return lambda *args: results[0] if results else results.append(function(*args)) or results[0]

    monkeypatch.setattr("stridewise.jit", remembering)
    with pytest.raises(AssertionError, match="in call"):
        Story(0).check()
