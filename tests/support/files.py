from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
GPTQ_SAMPLES = ROOT / "tests" / "data" / "gptq"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the project")
    return SHARED / name


def hub_folder(name):
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def files_holding(folder, secret):
    secret = secret.encode() if isinstance(secret, str) else secret
    found = []
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # a backup may be on its way
            if file.name != "reserve" and secret in file.read_bytes():  # random bytes hold every short word
                found.append(file.name)
    return found


@contextmanager
def full_disk():
    """No file of this process can be written to meanwhile."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
