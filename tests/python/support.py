"""Where things are, and how to run a program."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
DATA = ROOT.parent / "shared" / "data"


def run(*command, status=0, timeout=None, **variables):
    """It must end with `status`. The other keywords are added to its environment."""
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | variables,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_python(program, *arguments, **options):
    return run(sys.executable, "-c", program, *arguments, **options)
