"""Finds a Python that torch is made for, or downloads one."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

from computer import Computer, dotted, output_of, usual_name
from installer import pip_install

# Every package in requirements.txt has wheels for it.
VERSION = (3, 15)
UV = "uv==0.14.1"
PROBE = """
import importlib.util, json, platform, sys, sysconfig
print(json.dumps([
    sys.executable,
    sys.version_info[:2],
    sys.implementation.name == "cpython" and sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED"),
    sysconfig.get_platform()[4:] if sys.platform == "win32" else platform.machine(),
    [name for name in ("pip", "ensurepip") if importlib.util.find_spec(name)],
]))
"""


class Python(NamedTuple):
    path: str
    version: tuple[int, ...]
    is_standard: bool
    machine: str
    modules: list[str]

    @classmethod
    def started_by(cls, *command: str | Path) -> Python | None:
        # No time limit: on a slow computer, a good .venv would be taken for a broken one.
        answer = output_of(*command, "-c", PROBE, seconds=None)
        try:
            path, version, is_standard, machine, modules = json.loads(answer.rpartition("\n")[2])
        except ValueError:
            return None
        return cls(path, tuple(version), is_standard, usual_name(machine), modules)

    def obstacle(self, computer: Computer) -> str | None:
        name = f"Python {dotted(self.version)}"
        if self.version != VERSION:
            return f"{name} is too {'old' if self.version < VERSION else 'new'}"
        if not self.is_standard:
            return f"this {name} is a 32-bit, free-threaded or other special build"
        if self.machine != computer.python_machine:
            return f"this {name} is for {self.machine} processors"
        return None


def working_python(computer: Computer, downloads: Path) -> str:
    """The path of a Python that can make .venv. One that has to be downloaded is kept in `downloads`."""
    found = _first_that_works(computer, downloads)
    if found is None:
        own = Python.started_by(_base_python())
        cause = (own and own.obstacle(computer)) or "this Python lacks venv (on Debian or Ubuntu, install python3-venv)"
        need = f"Longtalk needs Python {dotted(VERSION)}, and {cause}."
        print(f"{need} Downloading Python {dotted(VERSION)} into {downloads}.", flush=True)
        _download(computer, downloads)
        found = _first_that_works(computer, downloads)
        if found is None:
            sys.exit(f"{need} The download failed; install Python {dotted(VERSION)} from python.org, and start again.")
    return found


def _first_that_works(computer: Computer, downloads: Path) -> str | None:
    for command in _candidates(downloads):
        python = Python.started_by(*command)
        if python and not python.obstacle(computer) and "ensurepip" in python.modules:
            return python.path
    return None


def _candidates(downloads: Path) -> Iterator[list[str]]:
    yield [_base_python()]
    yield ["py", f"-{dotted(VERSION)}"] if os.name == "nt" else [f"python{dotted(VERSION)}"]
    yield ["python"]
    for pattern in ("cpython-*/bin/python3", "cpython-*/python.exe"):
        yield from ([str(path)] for path in sorted(downloads.glob(pattern)))


def _base_python() -> str:
    """The one that runs this script, outside of any environment that it may be in."""
    return str(getattr(sys, "_base_executable", sys.executable))


def _download(computer: Computer, downloads: Path) -> None:
    """uv fetches a build that needs no installing, and checks its hash. Nothing outside `downloads` changes."""
    pip_install(sys.executable, "--upgrade", "--only-binary", ":all:", "--target", str(downloads / "uv"), UV)
    system = {"Darwin": "macos"}.get(computer.system, computer.system.lower())
    build = f"cpython-{dotted(VERSION)}-{system}-{computer.python_machine}"
    options = ["--install-dir", str(downloads), "--no-bin", "--no-registry", "--no-cache"]
    for uv in downloads.glob("uv/*/uv.exe" if os.name == "nt" else "uv/*/uv"):
        subprocess.run([str(uv), "python", "install", *options, build])
