"""The few operations that the decoder is written in. Each kind of device has its own kernels for them.

Calling one computes nothing: it adds the operation to a program. Activations are float32, with a row for each row that
the batch may have, and a last axis that is contiguous. A replay computes only the rows that are in use.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..contracts.architecture import Activation, Attention, DeltaRule, Rotary
from .batch import Batch
from .program import Program, Scratch
from .projection import Projection, padded


class Routes(NamedTuple):
    """Where a router sends each row. Experts compute on pairs of a row and an expert, sorted by the expert."""

    weights: Tensor  # [rows, used]
    places: Tensor  # int32 [rows, used]: the pair of each of a row's choices
    sources: Tensor  # int32 [pairs]: the row of each
    experts: Tensor  # int32 [pairs]
    starts: Tensor  # int32 [experts + 1]: each one's first pair
    busy: Tensor  # int32 [experts + 1], for the CPU alone: how many have any pairs, and then which


class Pool(NamedTuple):
    """One layer's part of the KV cache. Each is [key heads, slots, stored size]."""

    keys: Tensor
    values: Tensor


@dataclass(frozen=True)
class Ops(ABC):
    batch: Batch
    program: Program
    scratch: Scratch
    dtype: torch.dtype  # to which a matmul of many rows may round its operands

    def empty(self, *shape: int, rows: int = 0, dtype: torch.dtype = torch.float32) -> Tensor:
        """[rows, *shape]. A matmul writes whole panels, so a matrix has room for those."""
        room = (padded(shape[0]),) if len(shape) == 1 else shape
        return self.scratch.take((rows or self.batch.capacity, *room), dtype)[..., : shape[-1]]

    def empty_routes(self, experts: int, used: int) -> Routes:
        choices, take = (self.batch.capacity, used), self.scratch.take
        places, sources, owners = (take(choices, torch.int32) for _ in range(3))
        starts, busy = (take([experts + 1], torch.int32) for _ in range(2))
        return Routes(take(choices, torch.float32), places, sources.flatten(), owners.flatten(), starts, busy)

    @abstractmethod
    def embed(self, table: Projection, scale: float, out: Tensor) -> None:
        """Each token's row of the table."""

    @abstractmethod
    def select(self, x: Tensor, out: Tensor) -> None:
        """This batch's rows, from those of the whole step."""

    @abstractmethod
    def matmul(
        self, x: Tensor, projection: Projection, out: Tensor, routes: Routes | None = None, accumulate: bool = False
    ) -> None:
        """With routes, `out` has a row for each pair, and so may `x`. One with a bias cannot accumulate."""

    @abstractmethod
    def norm(self, x: Tensor, weight: Tensor, epsilon: float, out: Tensor) -> None:
        """RMSNorm of [rows, groups, size]."""

    @abstractmethod
    def add(self, x: Tensor, x_scale: float, y: Tensor, y_scale: float, out: Tensor) -> None:
        """Of [rows, width]. `out` may be either of them."""

    @abstractmethod
    def gate(self, gate: Tensor, up: Tensor | None, activation: Activation, out: Tensor) -> None:
        """Of [rows, groups, size]. A group may have one gate for all its values."""

    @abstractmethod
    def route(self, logits: Tensor, normalizes: bool, expert_scales: Tensor, out: Routes) -> None:
        """Chooses the experts with the highest logits, and weighs them by their softmax."""

    @abstractmethod
    def combine(self, pairs: Tensor, routes: Routes, out: Tensor) -> None:
        """The weighted sum of each row's pairs."""

    @abstractmethod
    def angles(self, frequencies: Tensor, magnitude: float, out: Tensor) -> None:
        """[rows, 2, frequencies]: the cosines and sines at each row's position."""

    @abstractmethod
    def rope_and_store(
        self, heads: tuple[Tensor, ...], rotary: Rotary, angles: Tensor, pool: Pool, slides: bool
    ) -> None:
        """`heads` are the queries, which are turned in place, and any keys and values, which join the pool."""

    @abstractmethod
    def attention(self, queries: Tensor, pool: Pool, attention: Attention, sinks: Tensor, out: Tensor) -> None:
        """Of [rows, heads, size]. A head without a sink has minus infinity for it."""

    @abstractmethod
    def convolve(self, x: Tensor, weight: Tensor, history: Tensor, out: Tensor) -> None:
        """Each channel by its own `weight` [taps, channels]. `history` [slots, taps - 1, channels] is kept up."""

    @abstractmethod
    def delta_rule(
        self, inputs: tuple[Tensor, Tensor, Tensor], rule: DeltaRule, constants: Tensor, states: Tensor, out: Tensor
    ) -> None:
        """`inputs` are queries, keys and values side by side, beta's logit, and the time step.

        `constants` [2, value heads] are the rate of decay and the step's bias. `states` is [slots, heads, key, value].
        """
