"""NVIDIA's own compilers, from the `ptxas` extra. Neither needs a GPU."""

import importlib.metadata
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest


def _require(package):
    try:
        return importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed")


def spills(ptx, architecture):
    """The bytes of local memory that the assembled kernel uses, and its registers. It must assemble."""
    [ptxas] = [file.locate() for file in _require("nvidia-cuda-nvcc") if file.stem == "ptxas"]
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "kernel.ptx")).write_text(ptx)
        command = [ptxas, "-v", f"-arch={architecture}", source, "-o", os.path.join(folder, "kernel.cubin")]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    [local] = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", done.stderr)
    return sum(map(int, local)), int(re.findall(r"Used (\d+) registers", done.stderr)[0])


def compile_cuda_c(source):
    _require("nvidia-cuda-nvrtc")
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [b"--gpu-architecture=compute_75", b"--fmad=false"]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLog(program, log := b" " * nvrtc.nvrtcGetProgramLogSize(program)[1])
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    nvrtc.nvrtcGetPTX(program, ptx := b" " * nvrtc.nvrtcGetPTXSize(program)[1])
    return ptx.rstrip(b"\0").decode()
