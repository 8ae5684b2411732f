"""Helpers shared by the tests."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import SkipTest

ROOT = Path(__file__).resolve().parents[2]


def _missing(what):
    if os.environ.get("CI"):
        raise AssertionError(f"{what} is not installed, and CI must run every test")
    raise SkipTest(f"{what} is not installed")


def require_program(name):
    """The path of a program. Without it the test skips, or in CI fails."""
    return shutil.which(name) or _missing(name)


def require_module(name):
    """An imported module. Without it the test skips, or in CI fails."""
    if importlib.util.find_spec(name) is None:
        _missing(name)
    return importlib.import_module(name)


def child_environment(**extra):
    """The environment for a child process: no proxies, and `tests` importable."""
    direct = {name: v for name, v in os.environ.items() if not name.lower().endswith("_proxy")}
    return {**direct, "PYTHONPATH": str(ROOT), **extra}


def run_python(code, *arguments, cwd=None, env=None, check=True, timeout=120):
    """Run `code` in a new Python and return the CompletedProcess, with text output."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *arguments],
        cwd=cwd,
        env=child_environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check and done.returncode:
        raise AssertionError(f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done
