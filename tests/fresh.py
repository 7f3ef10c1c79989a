"""Running code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, signal, sys, threading, time\nimport numpy as np\nimport stridewise as sw\n"


def start(*parts, **variables):
    """Keywords are environment variables; None removes one."""
    code = PRELUDE + "\n".join(map(textwrap.dedent, parts))
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=pipe, stderr=pipe, text=True)


def finish(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(*parts, **variables):
    return finish(start(*parts, **variables))


def output(*parts, **variables):
    """What code that must succeed has printed."""
    done = run(*parts, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
