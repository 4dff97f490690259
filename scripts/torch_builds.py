"""Which build of torch runs on which GPU."""

from __future__ import annotations

import re
from typing import NamedTuple

from computer import output_of


class Gpu(NamedTuple):
    number: str
    driver: int
    capability: float
    name: str


# torch is made only for CUDA 13, which leaves out the cards before the RTX 20 series.
CUDA_BUILD, MIN_DRIVER, MIN_CAPABILITY = "cu132", 580, 7.5


def find_gpus() -> list[Gpu]:
    report = output_of("nvidia-smi", "--query-gpu=index,driver_version,compute_cap,name", "--format=csv,noheader")
    rows = re.findall(r"^(\d+), *(\d+)[\d.]*, *(\d+\.\d+), *(.*\S)", report, re.MULTILINE)
    return [Gpu(number, int(driver), float(capability), name) for number, driver, capability, name in rows]


def usable(gpus: list[Gpu], build: str) -> list[Gpu]:
    return [
        gpu for gpu in gpus if build == CUDA_BUILD and gpu.capability >= MIN_CAPABILITY and gpu.driver >= MIN_DRIVER
    ]


def best_build(gpus: list[Gpu]) -> str:
    return CUDA_BUILD if usable(gpus, CUDA_BUILD) else "cpu"


def why_unused(gpu: Gpu) -> str:
    if gpu.capability < MIN_CAPABILITY:
        return "it is too old for torch. GGUF files can still use it, through a llama-server of your own"
    if gpu.driver < MIN_DRIVER:
        return f"it needs NVIDIA's driver {MIN_DRIVER} or newer, and has {gpu.driver}. Update that, and start again"
    return "its build of torch could not be installed. The next start tries again"
