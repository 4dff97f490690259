"""Whether torch is made for this computer at all."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from typing import NamedTuple

# The oldest that the wheels in requirements.txt run on.
MIN_MACOS, MIN_GLIBC = (14,), (2, 28)


class Computer(NamedTuple):
    system: str
    machine: str
    version: str  # of macOS, or of Linux's glibc

    @classmethod
    def this(cls) -> Computer:
        system, machine, version = platform.system(), platform.machine(), ""
        if system == "Darwin":  # Python is told "x86_64" under Rosetta, and "10.16" if it was built long ago
            machine = "arm64" if output_of("/usr/sbin/sysctl", "-n", "hw.optional.arm64") == "1" else machine
            version = output_of("/usr/bin/sw_vers", "-productVersion")
        elif system == "Linux":
            library, version = platform.libc_ver()
            version = version if library == "glibc" else ""
        return cls(system, usual_name(machine), version)

    @property
    def python_machine(self) -> str:
        """Windows on Arm has no torch of its own, and emulates x86-64."""
        return "x86_64" if self.system == "Windows" else self.machine

    def obstacle(self) -> str | None:
        version = tuple(map(int, re.findall(r"\d+", self.version)))
        if self.system not in ("Darwin", "Linux", "Windows") or self.machine not in ("x86_64", "aarch64"):
            return f"it needs 64-bit Linux, Windows or macOS on x86 or Arm, and this is {self.system} on {self.machine}"
        if self.system == "Darwin" and self.machine != "aarch64":
            return "torch is no longer made for Intel Macs. Run Longtalk on another computer, with --listen"
        if self.system == "Darwin" and version < MIN_MACOS:
            return f"torch needs macOS {dotted(MIN_MACOS)} or newer, and this is {self.version}. Update macOS"
        if self.system == "Linux" and version < MIN_GLIBC:
            found = f"glibc {self.version}" if version else "another C library"
            return f"torch needs glibc {dotted(MIN_GLIBC)} or newer, and this Linux has {found}. Use a newer Linux"
        return None


def usual_name(machine: str) -> str:
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine.lower(), machine.lower())


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def output_of(*command: str | os.PathLike[str], seconds: float | None = 30) -> str:
    """Nothing if the program is missing or fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()
