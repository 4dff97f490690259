import os
import shutil
import subprocess
import sys

import httpx2

from tests.support.files import GPTQ_SAMPLES, ROOT
from tests.support.servers import running


def test_the_wheel_gives_a_command_that_works_outside_the_checkout(tmp_path, monkeypatch):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for name in ("modules", "extensions", "characters"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", installed, source], check=True
    )
    shutil.rmtree(source)
    assert (installed / "longtalk" / "loaders" / "checkpoints" / "calibration.txt").is_file()

    monkeypatch.setenv("PYTHONPATH", os.fspath(installed))
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+sse2")  # an old processor, for which nothing is compiled
    command = [installed / "bin" / "longtalk"]
    (script := tmp_path / "extensions" / "old" / "script.py").parent.mkdir(parents=True)
    script.write_text("from modules import shared\ndef output_modifier(string): return shared.model_name[-9:]")
    flags = ["--model", GPTQ_SAMPLES / "4bit-128g", "--extensions", "old"]
    with running(tmp_path, *flags, command=command, cwd=tmp_path) as program:
        answer = httpx2.post(f"{program.url}/v1/completions", json={"prompt": "a", "max_tokens": 2}, timeout=120)
        assert answer.json()["usage"]["prompt_tokens"] == 1
        assert answer.json()["choices"][0]["text"] == "4bit-128g"
        assert httpx2.get(f"{program.url}/extensions/gallery/cards").text.count("Maren Holt")
        assert "data-slot" in httpx2.get(f"{program.url}/config").text
