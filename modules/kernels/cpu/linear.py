"""One matmul at a time on the CPU, for the layers of a model that runs in transformers."""

import numpy as np
import torch

from .. import reference
from ..projection import Projection, Weight
from .jit import can_run_kernels
from .matmul import activation_bytes, matmul_tasks
from .tape import Tape


class CpuMatmul:
    """Multiplies float32 rows by a weight, whose memory it shares."""

    def __init__(self, weight: Weight) -> None:
        self._weight, self._projection = weight, Projection([[weight]])
        self._for_one_row: tuple[torch.Tensor, Tape, torch.Tensor] | None = None  # recording takes longer than it does

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if not can_run_kernels():
            return reference.matmul(x, self._weight)
        if len(x) != 1:
            _, tape, out = self._record(x.detach().contiguous())
            tape.run_on_torch_threads()
            return out
        self._for_one_row = self._for_one_row or self._record(torch.empty(x.shape))
        inputs, tape, out = self._for_one_row
        inputs.numpy()[:] = x.detach().numpy()
        tape.run_on_torch_threads()
        return out.clone()

    def _record(self, x: torch.Tensor) -> tuple[torch.Tensor, Tape, torch.Tensor]:
        projection, rows = self._projection, np.arange(len(x), dtype=np.int32)
        out, room = torch.empty(len(x), projection.width), np.empty(len(x) * activation_bytes(projection), np.uint8)
        groups = (rows, np.zeros_like(rows), np.array([0, len(x)], np.int32))
        tasks = matmul_tasks(x.numpy(), projection, out.numpy(), groups, rows, False, room)
        return x, Tape(list(tasks)), projection.split(out)[0]
