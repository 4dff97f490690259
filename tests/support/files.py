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
