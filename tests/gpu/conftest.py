"""These tests run on the simulator, or with STRIDEWISE_TEST_GPU=1 on a real device."""

import gc
import importlib.util
import os

import pytest

ON_A_GPU = os.environ.get("STRIDEWISE_TEST_GPU") == "1"
_has_bindings = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")
collect_ignore_glob = [] if _has_bindings or ON_A_GPU else ["*"]


@pytest.fixture(autouse=True)
def stand_in():
    if ON_A_GPU:
        yield None
        return
    from simulator.driver import installed

    with installed() as driver:
        yield driver
        gc.collect(0)


@pytest.fixture
def simulator(stand_in):
    """For a test that looks inside the device."""
    return stand_in or pytest.skip("it needs the simulator")
