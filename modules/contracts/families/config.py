"""Reading a config.json, whose keys may be missing or have any value."""

import math
from collections.abc import Mapping
from typing import Any

from ..architecture import GELU_TANH, SILU, Activation

MAX_BLOCKS = 512  # the deepest models have a quarter of this
ACTIVATIONS = {"silu": SILU, "swish": SILU, "gelu_pytorch_tanh": GELU_TANH, "gelu_new": GELU_TANH}
FULL, SLIDING = "full_attention", "sliding_attention"


class Unsupported(Exception):
    """A model asks for something that our engine is not known to compute rightly. The text is a clause: "it has…"."""


class Config:
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = {key: value for key, value in stored.items() if value is not None}

    def with_defaults(self, **defaults: Any) -> "Config":
        return Config(defaults | self.stored)

    def with_values(self, **values: Any) -> "Config":
        return Config(self.stored | values)

    def get(self, key: str, default: Any = None) -> Any:
        return self.stored.get(key, default)

    def size(self, key: str, default: int | None = None) -> int:
        if type(value := self.get(key, default)) is not int or value < 0 or (value == 0 and default != 0):
            raise self.odd(key)
        return value

    def number(self, key: str, default: float | None = None) -> float:
        if type(value := self.get(key, default)) not in (int, float) or not math.isfinite(value):
            raise self.odd(key)
        return float(value)

    def listed(self, key: str, default: list[int]) -> list[Any]:
        if not isinstance(values := self.get(key, default), list):
            raise self.odd(key)
        return values

    def section(self, key: str) -> "Config":
        if not isinstance(value := self.get(key, {}), Mapping):
            raise self.odd(key)
        return Config({str(name): member for name, member in value.items()})

    def odd(self, key: str) -> Unsupported:
        return Unsupported(f"it sets {key} to {str(self.get(key))[:40]}")

    @property
    def hidden_size(self) -> int:
        return self.size("hidden_size")

    @property
    def head_size(self) -> int:
        return self.size("head_dim", self.hidden_size // self.size("num_attention_heads"))

    @property
    def blocks(self) -> range:
        if self.size("num_hidden_layers") > MAX_BLOCKS:
            raise self.odd("num_hidden_layers")
        return range(self.size("num_hidden_layers"))

    @property
    def rope(self) -> "Config":
        """Older files have other names for it, and some of its keys outside it."""
        rope = self.section("rope_parameters" if self.get("rope_parameters") else "rope_scaling")
        return rope.with_defaults(
            rope_type=rope.get("type"), partial_rotary_factor=self.get("partial_rotary_factor", 1.0)
        )

    @property
    def activation(self) -> Activation:
        if (activation := ACTIVATIONS.get(str(self.get("hidden_act", "silu")))) is None:
            raise self.odd("hidden_act")
        return activation

    def per_block(self, key: str, usual: list[Any]) -> list[Any]:
        if len(values := self.listed(key, usual)) < len(self.blocks):
            raise self.odd(key)
        return values[: len(self.blocks)]

    def layer_types(self, other: str = SLIDING, full_every: int = 1) -> list[str]:
        kinds = self.per_block("layer_types", [other if (block + 1) % full_every else FULL for block in self.blocks])
        if not all(kind in (FULL, other) for kind in kinds):
            raise self.odd("layer_types")
        return kinds

    def windows(self, full_every: int = 1) -> list[int]:
        kinds = self.layer_types(full_every=full_every)
        return [self.size("sliding_window") if kind == SLIDING else 0 for kind in kinds]
