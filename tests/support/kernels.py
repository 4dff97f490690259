"""The CPU's kernels outside a model, and plain torch in their place."""

import numpy as np
import torch

from modules.engine.placement import Device
from modules.kernels.batch import Batch, Span
from modules.kernels.cpu.numba_ops import NumbaOps
from modules.kernels.kv_format import PAGE_TOKENS
from modules.kernels.program import Program, Scratch
from modules.kernels.torch_ops import TorchOps

CPU = torch.device("cpu")


def use_exact_kernels(monkeypatch):
    """The decoder then computes in plain torch, which does not round activations to 8 bits."""
    monkeypatch.setattr(Device, "fastest_ops", lambda device: TorchOps)


def numba_ops(span):
    """For a step of this span alone."""
    batch = Batch(len(span.tokens), 1, span.pages.shape[1] * PAGE_TOKENS, CPU)
    batch.fill([span])
    return NumbaOps(batch, Program(), Scratch(CPU), torch.float32)


def ops_for_rows(rows):
    return numba_ops(Span([0] * rows, 0, np.zeros((2, 1), np.int32)))


def multiplied(x, projection):
    """Each layer's outputs."""
    ops = ops_for_rows(len(x))
    ops.matmul(x, projection, out := ops.empty(projection.width))
    ops.program.compile()()
    return projection.split(out)
