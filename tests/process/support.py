"""Runs code in a new Python process."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

_PRELUDE = """
import os, sys
import numpy as np
import briskfit as bf
from briskfit import layers
from nn.support import *
"""


@contextlib.contextmanager
def started(source, **variables):
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(source)]
    environment = os.environ | {"PYTHONPATH": path.rstrip(os.pathsep)} | variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        try:
            yield child
        finally:
            child.kill()


def finished(child):
    """The rest of what the process prints. It must end well."""
    printed, _ = child.communicate(timeout=120)
    assert child.returncode == 0
    return printed.strip()


def python(source, **variables):
    with started(source, **variables) as child:
        return finished(child)
