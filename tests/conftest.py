import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from modules.app import open_services
from modules.config.flags import parse_flags
from tests.support.files import GPTQ_SAMPLES, SMOL, hub_folder, shared
from tests.support.scripted import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
def app(start_app):
    with start_app() as services:
        yield services


@pytest.fixture(scope="session")
def smol():
    return hub_folder(SMOL)


def made_once(config, name, make):
    """Kept in pytest's cache, since making it takes a while."""
    target = config.cache.mkdir("models") / name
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
