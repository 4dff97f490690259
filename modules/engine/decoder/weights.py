"""A model's tensors by their names in its `Architecture`, and the forms in which the kernels take them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F

from ...contracts.architecture import Attention, DeltaRule, Linear, MixtureOfExperts, Norm, Parameter
from ...kernels.projection import Projection, Stack
from ..lora import Delta


class Weights:
    def __init__(self, stacks: Mapping[str, Stack], tensors: Mapping[str, torch.Tensor]) -> None:
        """`stacks` are of the linear layers, and `tensors` are all the rest, biases included."""
        self.stacks, self._tensors = dict(stacks), dict(tensors)
        self._prepared: dict[Hashable, Any] = {}
        self._deltas: dict[str, list[Delta]] = {}

    def add(self, others: "Weights") -> None:
        self.stacks |= others.stacks
        self._tensors |= others._tensors

    def on_cpu(self, parameter: Parameter) -> torch.Tensor:
        return self._once((parameter, "cpu"), self._tensors[parameter.name].cpu)

    def projection(self, *linears: Linear) -> Projection:
        def make() -> Projection:
            biases = [self._tensors.get(f"{linear.name}.bias") for linear in linears]
            return Projection([self.stacks[linear.name] for linear in linears], biases, linears[0].experts or 1)

        return self._once(linears, make)

    def norm(self, norm: Norm, device: torch.device) -> torch.Tensor:
        def make() -> torch.Tensor:
            weight = self._tensors[norm.name].float() + norm.offset if norm.name else torch.ones(norm.size)
            return (weight * norm.scale).to(device)

        return self._once((norm, device), make)

    def number(self, parameter: Parameter) -> float:
        return self._once(parameter, lambda: float(self._tensors[parameter.name]))

    def sinks(self, attention: Attention, device: torch.device) -> torch.Tensor:
        return self._or_else(attention.sinks, attention.heads, -torch.inf, device)

    def expert_scales(self, mixture: MixtureOfExperts, device: torch.device) -> torch.Tensor:
        return self._or_else(mixture.expert_scales, mixture.router.outputs, 1.0, device)

    def taps(self, convolution: Parameter) -> torch.Tensor:
        return self._once(convolution, lambda: self._tensors[convolution.name][:, 0].T.float().contiguous())

    def delta_constants(self, rule: DeltaRule) -> torch.Tensor:
        log_decay, step_bias = (self._tensors[parameter.name].float() for parameter in (rule.log_decay, rule.step_bias))
        return self._once(rule, lambda: torch.stack([log_decay.exp(), step_bias]))

    def set_deltas(self, deltas: Iterable[Delta]) -> None:
        self._deltas = defaultdict(list)
        for delta in deltas:
            self._deltas[delta.layer].append(delta)
        self._prepared = {key: value for key, value in self._prepared.items() if not isinstance(key, Linear)}

    def lora(
        self, linear: Linear, is_embedding: bool = False, scale: float = 1.0
    ) -> tuple[Projection, Projection] | None:
        """All of a layer's LoRAs as one pair of factors."""

        def make() -> tuple[Projection, Projection] | None:
            deltas = [self._deltas.get(name, []) for name in layer_names(linear)]
            if not (rank := max(sum(len(delta.down) for delta in own) for own in deltas)):
                return None
            like = next(delta.down for own in deltas for delta in own)
            downs = [torch.cat([like.new_zeros(0, like.shape[1]), *(delta.down for delta in own)]) for own in deltas]
            ups = [
                torch.cat(
                    [
                        like.new_zeros(linear.outputs if not is_embedding else linear.inputs, 0),
                        *(delta.up for delta in own),
                    ],
                    1,
                )
                for own in deltas
            ]
            downs = [F.pad(down, (0, 0, 0, rank - len(down))) for down in downs]
            ups = [F.pad(up, (0, rank - up.shape[1])) * scale for up in ups]
            down = Projection([[downs[0].T] if is_embedding else downs], experts=len(deltas))
            return down, Projection([ups], experts=len(deltas))

        return self._once(linear, make)

    def _or_else(self, parameter: Parameter | None, size: int, value: float, device: torch.device) -> torch.Tensor:
        def make() -> torch.Tensor:
            return (self._tensors[parameter.name].float() if parameter else torch.full((size,), value)).to(device)

        return self._once((parameter, size, value, device), make)

    def _once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._prepared:
            self._prepared[key] = make()
        prepared: T = self._prepared[key]
        return prepared


def layer_names(linear: Linear) -> list[str]:
    """Its own, or each expert's: `experts.up_proj` stands for `experts.0.up_proj` and so on."""
    owner, _, kind = linear.name.rpartition(".")
    return [f"{owner}.{expert}.{kind}" for expert in range(linear.experts)] or [linear.name]
