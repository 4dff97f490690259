"""Runs pip, and tells from its complaints why it failed."""

from __future__ import annotations

import re
import subprocess
import sys

# The first that matches is the cause: without a connection, pip also finds no version.
CAUSES = {
    r"No space left|not enough space|quota exceeded": "the disk is full, or the folder for temporary files; make room",
    r"Long Path": "Windows limits the length of paths; move Longtalk to a folder such as C:\\longtalk",
    r"Permission denied|Access is denied|WinError 32|Read-only file system": (
        "a file cannot be written; close any other Longtalk, and keep it in a folder of your own"
    ),
    r"CERTIFICATE_VERIFY_FAILED": "the connection is not trusted; check the date, and any proxy or antivirus",
    r"Retrying \(|ConnectionError|ProxyError|timed out|incomplete-download": (
        "the packages cannot be downloaded; check the internet connection"
    ),
    r"No matching distribution": "the package named above is not offered for this computer; update the system",
}
UNKNOWN_CAUSE = "see pip's message above"


def pip_install(python: str, *arguments: str) -> str | None:
    """None, or the cause of the failure and its remedy."""
    command = [python, "-m", "pip", "--disable-pip-version-check", "install", *arguments]
    complaints = ""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as pip:
        for line in pip.stderr or ():
            print(line, end="", file=sys.stderr, flush=True)
            complaints += line
    if pip.returncode == 0:
        return None
    return next((cause for sign, cause in CAUSES.items() if re.search(sign, complaints)), UNKNOWN_CAUSE)
