"""One matmul at a time in Triton, for the layers of a model that runs in transformers."""

from functools import lru_cache

import numpy as np
import torch

from ..batch import Batch, Span
from ..program import Program, Scratch
from ..projection import Projection
from .triton_ops import TritonOps


def multiply(x: torch.Tensor, projection: Projection) -> torch.Tensor:
    ops = TritonOps(_batch_of(len(x), x.device), Program(), Scratch(x.device), x.dtype)
    ops.matmul(x.float().contiguous(), projection, out := ops.empty(projection.width))
    with torch.cuda.device(x.device.index if x.is_cuda else -1):
        ops.program.run()
    return projection.split(out)[0].to(x.dtype)


@lru_cache
def _batch_of(rows: int, device: torch.device) -> Batch:
    batch = Batch(rows, 1, 0, device)
    batch.fill([Span([0] * rows, 0, np.empty((2, 0), np.int32))])
    return batch
