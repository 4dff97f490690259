"""Sets up .venv, with the right build of torch, and runs its Python on the given arguments.

Standard library only, and nothing newer than an old Python can parse: it has to be able to say
that this Python is too old.
"""

from __future__ import annotations

import hashlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH_INDEX = "https://download.pytorch.org/whl/"


def torch_build(card_report: str) -> str:
    """`card_report` is nvidia-smi's: a line such as "580.65, 8.6" (driver, capability) for each card."""
    cards = re.findall(r"^(\d+)[\d.]*, *(\d+\.\d+)", card_report, re.MULTILINE)
    if not cards:
        return "cpu"
    # CUDA 13 needs driver 580, and leaves out the cards before the RTX 20 series.
    return "cu130" if all(int(driver) >= 580 and float(capability) >= 7.5 for driver, capability in cards) else "cu126"


def ask_nvidia() -> str:
    try:
        command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def pip(*arguments: str) -> bool:
    return subprocess.run([str(PYTHON), "-m", "pip", "--disable-pip-version-check", *arguments]).returncode == 0


def set_up_torch() -> None:
    pins = (ROOT / "requirements.txt").read_text(encoding="utf-8").split()
    pin = next(line for line in pins if line.startswith("torch=="))
    build = torch_build(ask_nvidia())
    # The card may be there although nvidia-smi fails, as it does during a driver update.
    if installed("torch") == f"{pin}+{build}" or (build == "cpu" and installed("torch").startswith(f"{pin}+")):
        return
    print("Installing torch. The first time, this takes a few minutes.", flush=True)
    alone = ["--no-deps"] if build == "cpu" else []  # all that it needs is in requirements.txt
    if sys.platform == "darwin" or not pip(
        "install", *alone, f"{pin}+{build}", "--extra-index-url", TORCH_INDEX + build
    ):
        must_install(pin)  # the general build: the only one for Macs, and on Linux it has CUDA too
        if os.name == "nt" and build != "cpu":
            print("torch for your graphics card could not be downloaded. The next start tries again.", flush=True)
            return
    note_installed("torch", f"{pin}+{build}")


def must_install(*arguments: str) -> None:
    if not pip("install", *arguments):
        sys.exit("The installation failed; check the internet connection and the free disk space, and start again.")


def installed(name: str) -> str:
    """What was last installed under this name. While that stays right, a start needs no network."""
    stamp = VENV / f"{name}.installed"
    return stamp.read_text() if stamp.is_file() else ""


def note_installed(name: str, version: str) -> None:
    (VENV / f"{name}.installed").write_text(version)


def set_up(requirement_files: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Longtalk needs Python 3.11 or newer, and this is {sys.version.split()[0]}; get it from python.org.")
    has_pip = PYTHON.exists() and PYTHON.with_name("pip.exe" if os.name == "nt" else "pip").exists()
    if not has_pip and subprocess.run([sys.executable, "-m", "venv", "--clear", str(VENV)]).returncode:
        sys.exit("Python could not create .venv; on Debian or Ubuntu, install the package python3-venv.")

    set_up_torch()
    for name in requirement_files:
        digest = hashlib.sha256((ROOT / name).read_bytes()).hexdigest()
        if installed(name) != digest:
            print(f"Installing what {name} lists.", flush=True)
            must_install("-r", str(ROOT / name))
            note_installed(name, digest)


def main(arguments: list[str]) -> None:
    """`--dev`, if it comes first, adds the tools for testing."""
    dev = arguments[:1] == ["--dev"]
    set_up(["requirements.txt", "requirements-dev.txt"] if dev else ["requirements.txt"])
    command = [str(PYTHON), *arguments[dev:]]
    if os.name == "nt":  # there, exec would give the console back while the server still runs
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(subprocess.run(command).returncode)
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
