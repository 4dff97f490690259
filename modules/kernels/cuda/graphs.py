"""CUDA graphs, whose replay skips Python and the launches."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..program import Replay, in_turn


@dataclass(frozen=True)
class GraphCompiler:
    """For launches that allocate nothing and read nothing back."""

    device: torch.device

    def __call__(self, launches: Sequence[Replay]) -> Replay:
        if self.device.type != "cuda":  # Triton's interpreter
            return in_turn(launches)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device), torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="relaxed")  # a first launch loads its kernel
            try:
                in_turn(launches)()
            finally:
                graph.capture_end()
        return _Graph(graph, self.device, launches)


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    device: torch.device
    launches: Sequence[Replay]  # they keep alive what the graph has only the addresses of

    def __call__(self) -> None:
        with torch.cuda.device(self.device):
            self.graph.replay()
