"""Which build of torch runs on which GPU."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from computer import output_of


class Gpu(NamedTuple):
    number: str
    driver: int
    capability: float
    name: str


class CudaBuild(NamedTuple):
    min_driver: int
    min_capability: float
    max_capability: float

    def has_kernels_for(self, gpu: Gpu) -> bool:
        return self.min_capability <= gpu.capability <= self.max_capability

    def runs_on(self, gpu: Gpu) -> bool:
        return self.has_kernels_for(gpu) and gpu.driver >= self.min_driver


# CUDA 13 leaves out the cards before the RTX 20 series, and CUDA 12.6 is older than the RTX 50 series.
CUDA_BUILDS = {"cu130": CudaBuild(580, 7.5, math.inf), "cu126": CudaBuild(525, 5.0, 9.0)}


def find_gpus() -> list[Gpu]:
    report = output_of("nvidia-smi", "--query-gpu=index,driver_version,compute_cap,name", "--format=csv,noheader")
    rows = re.findall(r"^(\d+), *(\d+)[\d.]*, *(\d+\.\d+), *(.*\S)", report, re.MULTILINE)
    return [Gpu(number, int(driver), float(capability), name) for number, driver, capability, name in rows]


def usable(gpus: list[Gpu], build: str) -> list[Gpu]:
    return [gpu for gpu in gpus if build in CUDA_BUILDS and CUDA_BUILDS[build].runs_on(gpu)]


def best_build(gpus: list[Gpu]) -> str:
    """The one that runs on the newest GPU, and then on the most."""
    return max(
        ["cpu", *CUDA_BUILDS], key=lambda build: sorted((gpu.capability for gpu in usable(gpus, build)), reverse=True)
    )


def why_unused(gpu: Gpu, gpus: list[Gpu]) -> str:
    drivers = [build.min_driver for build in CUDA_BUILDS.values() if build.has_kernels_for(gpu)]
    if not drivers:
        return "it is too old for torch"
    if gpu.driver < min(drivers):
        return f"it needs NVIDIA's driver {min(drivers)} or newer, and has {gpu.driver}. Update that, and start again"
    if gpu not in usable(gpus, best_build(gpus)):
        return "no build of torch runs on both it and the newer card"
    return "its build of torch could not be installed. The next start tries again"
