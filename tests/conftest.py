import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest
from filelock import FileLock
from hypothesis import settings

from modules.app import open_services
from modules.config.command_line import parse_flags
from tests.support.files import GPTQ_SAMPLES, SMOL, hub_folder, shared
from tests.support.scripted import ScriptedModel

sys.modules["kernels"] = None  # as in the worker, or bitsandbytes would ask the hub for code

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Before any other conftest imports Numba. Threads that spin while they wait would take the other worker's core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def start_app(tmp_path, model):
    """Everything but HTTP, on a temporary folder, with the scripted model under the name "tiny"."""
    (tmp_path / "models").mkdir(exist_ok=True)
    (tmp_path / "models" / "tiny").symlink_to(GPTQ_SAMPLES / "4bit-128g")

    @contextmanager
    def start(*flags, load=True, launch=model.launch):
        arguments = ["--user-data-dir", str(tmp_path), *(["--model", "tiny"] if load else []), *flags]
        with open_services(parse_flags(arguments), launch) as services:
            if load:
                services.models.require()
            yield services

    return start


@pytest.fixture
def install(tmp_path):
    """Writes an extension's file as Notepad would."""

    def write(name, source, file="script.py"):
        (tmp_path / "extensions" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "extensions" / name / file).write_text(dedent(source), encoding="utf-8-sig", newline="\r\n")

    return write


@pytest.fixture
def app(start_app):
    with start_app() as services:
        yield services


@pytest.fixture(scope="session")
def smol():
    return hub_folder(SMOL)


def made_once(config, name, make):
    """Kept in pytest's cache, since making it takes a while."""
    target = config.cache.mkdir("models") / name
    with FileLock(f"{target}.lock"):
        if not target.exists():
            unfinished = target.with_name(f"unfinished-{name}")
            environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
            subprocess.run([*make, unfinished], check=True, env=environment)
            unfinished.rename(target)
    return target


@pytest.fixture(scope="session")
def smol_gptq(smol, pytestconfig):
    """SmolLM2, quantised by auto-gptq itself."""
    return made_once(pytestconfig, "smol-gptq", ["bash", shared("tools/make_gptq.sh"), "--group-size", "64", smol])


@pytest.fixture(scope="session")
def smol_gguf(smol, pytestconfig):
    return made_once(pytestconfig, "smol.gguf", [sys.executable, shared("tools/make_gguf.py"), smol])
