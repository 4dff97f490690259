"""start.sh in a checkout of its own, where every Python, pip, uv and nvidia-smi is a small stand-in."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from computer import Computer
from interpreter import Python
from tests.support.files import ROOT

# Answers the probe from the .json beside it, and makes what venv, pip and uv would.
FAKE = """
import json, os, pathlib, shutil, sys
me, words, root = pathlib.Path(sys.argv[0]), sys.argv[1:], pathlib.Path(os.environ["CHECKOUT"])
facts = json.loads(me.with_name(me.name + ".json").read_text())

def copy_to(path, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(me, path)
    path.with_name(path.name + ".json").write_text(json.dumps(facts | changes))

if words[0] == "-c":
    print(json.dumps([str(me), facts["version"], True, os.uname().machine, facts["modules"]]))
elif words[0].endswith("bootstrap.py"):
    sys.executable = sys._base_executable = str(me)
    sys.argv, sys.path[0] = words, os.path.dirname(words[0])
    import bootstrap
    bootstrap.main(words[1:])
elif words[:3] == ["-m", "venv", "--clear"]:
    shutil.rmtree(words[3], ignore_errors=True)
    copy_to(pathlib.Path(words[3], "bin/python"))
elif words[:2] == ["-m", "pip"]:
    print("pip", *words[4:])
    if os.environ.get("PIP_FAILS_ON", "never") in " ".join(words):
        sys.exit(os.environ["PIP_SAYS"])
    if "--target" in words:
        copy_to(pathlib.Path(words[-2], "bin/uv"))
    for pin in (word for word in words if word.startswith("torch==")):
        shutil.rmtree(root / ".venv/lib", ignore_errors=True)
        (info := root / f".venv/lib/python/site-packages/{pin.replace('==', '-')}.dist-info").mkdir(parents=True)
        (info / "RECORD").touch()
elif words[:2] == ["python", "install"]:
    copy_to(pathlib.Path(words[3], words[-1], "bin/python3"), version=[3, 15], modules=["pip", "ensurepip"])
else:
    print("Running on {}.{}".format(*facts["version"]), "with GPUs", os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
"""
NO_NETWORK = "WARNING: Retrying (Retry(total=0)) after NewConnectionError\nERROR: No matching distribution found"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux's")


class Checkout:
    def __init__(self, root):
        self.root = root
        shutil.copytree(ROOT / "scripts", root / "scripts")
        for name in ("start.sh", "requirements.txt"):
            shutil.copy(ROOT / name, root)
        (root / "bin").mkdir()
        for tool in ("bash", "dirname"):
            (root / "bin" / tool).symlink_to(shutil.which(tool))

    def program(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        (self.root / path).chmod(0o755)

    def python(self, path, minor, modules=("pip", "ensurepip")):
        self.program(path, f"#!{os.path.realpath(sys.executable)} -S{FAKE}")
        (self.root / f"{path}.json").write_text(json.dumps({"version": [3, minor], "modules": modules}))

    def gpus(self, driver, *capabilities):
        rows = "\n".join(f"{n}, {driver}.65.06, {one}, Card {one}" for n, one in enumerate(capabilities))
        self.program("bin/nvidia-smi", f"#!/bin/sh\necho '{rows}'")

    def start(self, **variables):
        variables |= {"PATH": str(self.root / "bin"), "CHECKOUT": str(self.root)}
        done = subprocess.run([self.root / "start.sh"], env=variables, capture_output=True, text=True)
        assert (done.returncode == 0) == ("Running on" in done.stdout)
        return done.stdout + done.stderr


@pytest.fixture
def checkout(tmp_path):
    (checkout := Checkout(tmp_path / "my checkout")).python("bin/python3", 15)
    return checkout


def test_a_second_start_installs_nothing(checkout):
    assert "+cpu" in checkout.start()
    assert checkout.start() == "Running on 3.15 with GPUs all\n"


@pytest.mark.parametrize("minor", [9, 16])
def test_another_python_is_found(checkout, minor):
    checkout.python("bin/python3", minor)
    checkout.python("bin/python3.15", 15, modules=["pip"])
    checkout.python("bin/python", 15)
    assert "Running on 3.15" in checkout.start()
    assert not (checkout.root / ".python").exists()


@pytest.mark.parametrize(
    ("minor", "modules", "cause"), [(14, ["pip", "ensurepip"], "Python 3.14 is too old"), (15, ["pip"], "python3-venv")]
)
def test_a_python_is_downloaded_once_or_the_cause_is_named(checkout, minor, modules, cause):
    checkout.python("bin/python3", minor, modules)
    assert cause in checkout.start(PIP_FAILS_ON="uv==", PIP_SAYS=NO_NETWORK).splitlines()[-1]
    assert "Running on 3.15" in checkout.start()
    shutil.rmtree(checkout.root / ".venv")
    assert "Downloading" not in (again := checkout.start()) and "Running on 3.15" in again


@pytest.mark.parametrize(("minor", "modules"), [(13, ["pip"]), (15, [])], ids=["too old", "upgraded"])
def test_a_wrong_venv_is_made_again(checkout, minor, modules):
    checkout.start()
    checkout.python(".venv/bin/python", minor, modules)
    said = checkout.start()
    assert all(words in said for words in ("Making .venv again", "pip -r", "torch==", "Running on 3.15"))


def test_without_any_python(checkout):
    (checkout.root / "bin/python3").unlink()
    assert "needs Python, and found none" in checkout.start()


@pytest.mark.parametrize(
    ("complaint", "cause"),
    [
        (NO_NETWORK, "internet connection"),
        ("ERROR: No matching distribution found for numba", "not offered for this computer"),
        ("OSError: [Errno 28] No space left on device", "disk is full"),
        ("Something new", "pip's message above"),
    ],
)
def test_a_failed_installation_names_its_cause_and_is_tried_again(checkout, complaint, cause):
    said = checkout.start(PIP_FAILS_ON="requirements.txt", PIP_SAYS=complaint)
    assert complaint in said and cause in said.splitlines()[-1]
    assert "pip -r" in checkout.start()


@pytest.mark.parametrize(
    ("driver", "capabilities", "build", "visible", "remark"),
    [
        (580, [8.6], "cu132", "all", None),
        (581, [12.0], "cu132", "all", None),
        (550, [8.9], "cpu", "all", "Card 8.9 is not used: it needs NVIDIA's driver 580"),
        (580, [6.1, 12.0], "cu132", "1", "Card 6.1 is not used: it is too old"),
        (515, [3.7], "cpu", "all", "too old"),
    ],
)
def test_torch_is_given_only_the_gpus_that_it_runs_on(checkout, driver, capabilities, build, visible, remark):
    checkout.gpus(driver, *capabilities)
    said = checkout.start()
    assert f"+{build} " in said and f"with GPUs {visible}\n" in said
    assert "torch==" not in checkout.start()
    assert remark in said if remark else "not used" not in said


def test_the_cuda_build_outlasts_a_driver_that_is_old_or_fails(checkout):
    checkout.gpus(580, 8.6)
    checkout.start()
    checkout.gpus(576, 12.0)
    assert "with GPUs -1" in (said := checkout.start()) and "pip" not in said
    checkout.program("bin/nvidia-smi", "#!/bin/sh\necho NVIDIA-SMI has failed; exit 9")
    assert "pip" not in checkout.start()
    checkout.gpus(580, 12.0)
    assert checkout.start() == "Running on 3.15 with GPUs all\n"


def test_a_build_of_the_users_choice_is_left_alone(checkout):
    checkout.start()
    (info,) = checkout.root.glob(".venv/lib/*/*/torch-*")
    info.rename(info.with_name(info.name.replace("+cpu", "+cu129")))
    checkout.gpus(576, 12.0)
    assert checkout.start() == "Running on 3.15 with GPUs all\n"


def test_pypis_torch_stands_in_when_pytorchs_index_cannot_be_reached(checkout):
    checkout.gpus(580, 8.6)
    assert "with GPUs all" in checkout.start(PIP_FAILS_ON="+cu132", PIP_SAYS=NO_NETWORK)
    assert "pip" not in checkout.start()


@pytest.mark.parametrize(
    ("computer", "cause"),
    [
        (Computer("Darwin", "x86_64", "15.1"), "Intel Macs"),
        (Computer("Darwin", "aarch64", "13.7.1"), "macOS 14 or newer, and this is 13.7.1"),
        (Computer("Darwin", "aarch64", "14.0"), None),
        (Computer("Linux", "x86_64", "2.17"), "has glibc 2.17"),
        (Computer("Linux", "x86_64", ""), "another C library"),
        (Computer("Linux", "armv7l", "2.36"), "64-bit"),
        (Computer("Windows", "aarch64", ""), None),
    ],
)
def test_a_computer_that_torch_is_not_made_for(computer, cause):
    assert cause in computer.obstacle() if cause else computer.obstacle() is None


def test_the_real_probe_accepts_this_python_but_not_for_another_processor():
    python, computer = Python.started_by(sys.executable), Computer.this()
    assert (python.obstacle(computer), computer.obstacle(), python.version) == (None, None, sys.version_info[:2])
    assert "processors" in python.obstacle(computer._replace(machine="other"))
