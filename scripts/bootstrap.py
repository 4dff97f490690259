"""Sets up .venv, with the right Python and build of torch, and runs that Python on the given arguments.

This folder uses the standard library only, and nothing newer than Python 3.7: any Python must be able to find a better.
"""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from computer import Computer
from installer import pip_install
from interpreter import Python, working_python
from torch_builds import CUDA_BUILD, Gpu, best_build, find_gpus, usable, why_unused

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
TORCH_INDEX = "https://download.pytorch.org/whl/"
PYPI_BUILD = CUDA_BUILD if sys.platform == "linux" else "cpu"  # what torch is where its version names no build
BUILDS = ("cpu", CUDA_BUILD)  # any other is one that the user has chosen


def set_up_venv(computer: Computer) -> None:
    python = Python.started_by(PYTHON)
    # After an upgrade of the system's Python, .venv runs the new one and finds none of its packages.
    flaw = (
        python.obstacle(computer) if python and "pip" in python.modules else "it is unfinished, or its Python is gone"
    )
    if not flaw:
        return
    base = working_python(computer, downloads=ROOT / ".python")
    if VENV.exists():
        print(f"Making .venv again: {flaw}.", flush=True)
    if subprocess.run([base, "-m", "venv", "--clear", str(VENV.resolve())]).returncode:
        sys.exit(f"Python could not create {VENV}; close any other Longtalk, delete that folder, and start again.")


def set_up_torch(gpus: list[Gpu]) -> None:
    pins = (ROOT / "requirements.txt").read_text(encoding="utf-8").split()
    pin = next(line for line in pins if line.startswith("torch=="))
    build, (has_pin, has_build) = best_build(gpus), installed_torch()
    # A card may be there although nvidia-smi fails, as it does during a driver update.
    if has_pin == pin and (build in (has_build, "cpu") or has_build not in BUILDS):
        return
    print("Installing torch. The first time, this takes a few minutes.", flush=True)
    alone = ["--no-deps"] if build == "cpu" else []  # all that it needs is in requirements.txt
    if sys.platform == "darwin" or pip_install(
        PYTHON, *alone, f"{pin}+{build}", "--extra-index-url", TORCH_INDEX + build
    ):
        must_install(pin)  # PyPI's build, the only one for Macs


def installed_torch() -> tuple[str, str]:
    """Its pin and its build. pip writes RECORD last."""
    packages = "Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"
    for record in VENV.glob(f"{packages}/torch-*.dist-info/RECORD"):
        pin, _, build = record.parent.stem.replace("-", "==").partition("+")
        return pin, build or PYPI_BUILD
    return "", ""


def hide_unusable(gpus: list[Gpu]) -> None:
    """Or layers would be planned for a card that torch cannot run on."""
    build = installed_torch()[1]
    shown = usable(gpus, build) if build in BUILDS else gpus
    for gpu in gpus:
        if gpu not in shown:
            print(f"{gpu.name} is not used: {why_unused(gpu)}.", file=sys.stderr, flush=True)
    if shown != gpus and build != "cpu":
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(gpu.number for gpu in shown) or "-1")


def set_up_requirements(name: str) -> None:
    """While the file stays the same, a start needs no network."""
    digest, stamp = hashlib.sha256((ROOT / name).read_bytes()).hexdigest(), VENV / f"{name}.installed"
    if not stamp.is_file() or stamp.read_text() != digest:
        print(f"Installing what {name} lists.", flush=True)
        must_install("-r", str(ROOT / name))
        stamp.write_text(digest)


def must_install(*arguments: str) -> None:
    cause = pip_install(PYTHON, *arguments)
    if cause:
        sys.exit(f"The installation failed: {cause}, and start again.")


def set_up(requirement_files: list[str]) -> None:
    computer = Computer.this()
    if computer.obstacle():
        sys.exit(f"Longtalk cannot run on this computer: {computer.obstacle()}.")
    set_up_venv(computer)
    gpus = find_gpus()
    set_up_torch(gpus)
    for name in requirement_files:
        set_up_requirements(name)
    hide_unusable(gpus)


def main(arguments: list[str]) -> None:
    """`--dev`, if it comes first, adds the tools for testing."""
    dev = arguments[:1] == ["--dev"]
    set_up(["requirements.txt", "requirements-dev.txt"] if dev else ["requirements.txt"])
    command = [PYTHON, *arguments[dev:]]
    if os.name == "nt":  # there, exec would give the console back while the server still runs
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(subprocess.run(command).returncode)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
