"""The one interface behind which every loader stands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from .generation import Cancel, Emit, Event, Request
from .messages import NO_OPTIONS, TemplateOptions
from .messages import Message as Message  # extensions' loaders import it from here
from .plan import MemoryOptions, Plan
from .sampling import Sampling

Precision = Literal["as-saved", "4-bit", "8-bit", "bnb-4-bit", "bnb-8-bit"]

# The loader that runs a GGUF file on our engine. "gguf" runs it on llama.cpp.
NATIVE_GGUF = "native-gguf"

# What follows the name of an FP8 weight in that of its scales. Both multiply, despite the first.
FP8_SCALES = ("_scale_inv", "_scale")
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
# A chat template is a program that came with the model, and may never end.
TEMPLATE_SECONDS = 20
ALL_SAMPLERS = frozenset(sampler.name for sampler in fields(Sampling))


@dataclass(frozen=True)
class Rope:
    """Overrides of the model's position encoding. None leaves the model's own value."""

    freq_base: float | None = None
    alpha: float | None = None
    compression: float | None = None

    @property
    def context_factor(self) -> float:
        """How many times longer the context becomes."""
        return (self.alpha or 1) * (self.compression or 1)

    stretch = context_factor  # as extensions' loaders know it

    def base(self, own_base: float, rotated_dimensions: int) -> float:
        # Alpha is the factor by which the slowest rotation is to slow down.
        exponent = rotated_dimensions / (rotated_dimensions - 2)
        return self.freq_base or own_base * float((self.alpha or 1) ** exponent)


@dataclass(frozen=True)
class Adapter:
    name: str
    folder: Path
    weight: float = 1.0


@dataclass(frozen=True)
class ModelSpec:
    """Everything that a loader needs to know."""

    name: str
    loader: str
    # The folder that holds the configuration and the tokenizer, or a remote server's address.
    location: str
    weights: tuple[Path, ...] = ()
    # What the files' headers say: a quantized model's bits, or a GGUF file's keys without the architecture's name.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    precision: Precision = "as-saved"
    rope: Rope = Rope()
    memory_options: MemoryOptions = field(default_factory=MemoryOptions)
    # For the torch loaders; without one they use the CPU. llama.cpp makes its own.
    plan: Plan | None = None
    threads: int | None = None
    speculate: bool = True
    draft: "ModelSpec | None" = None
    cache_folder: Path | None = None
    trust_remote_code: bool = False
    api_key: str | None = None
    is_draft_optional: bool = False  # it was found on the disk, and not asked for

    @property
    def is_split(self) -> bool:
        return self.plan is not None and self.plan.is_split


@dataclass(frozen=True)
class ModelInfo:
    context_tokens: int
    device: str
    has_template: bool
    samplers: frozenset[str] = ALL_SAMPLERS
    # The chat template's source, or "" if a server keeps it. None where `render` takes roles and texts alone.
    template: str | None = None
    # How many requests it can write at once. With more than one, `generate` may be called from that many threads.
    parallel: int = 1


def context_tokens_of(setting: Callable[[str], Any], unstated: int | None = None) -> int:
    """From a model's configuration. Most models that state no limit were trained on 2,048 tokens."""
    limits = map(setting, ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "context_length"))
    return next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 1 << 31), unstated or 2048)


@dataclass(frozen=True)
class Progress:
    step: str
    fraction: float | None = None


Report = Callable[[Progress], object]


class Tokenizer(Protocol):
    """Safe to call while the backend generates."""

    def render(self, messages: Sequence[Message], options: TemplateOptions = NO_OPTIONS) -> list[int]:
        """The model's chat template, ready for a reply. Control tokens in messages stay text."""

    def encode(self, text: str, literal: bool = False) -> list[int]:
        """A whole prompt, with one BOS if the model uses it. `literal` keeps control tokens as text."""

    def count(self, texts: Sequence[str]) -> list[int]:
        """The number of tokens in each text alone."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, control tokens included."""


class Backend(Protocol):
    """A loaded model, driven by one thread unless its info says otherwise."""

    @property
    def info(self) -> ModelInfo: ...

    def prefill(self, ids: list[int], cancel: Cancel, only_if_room: bool = False) -> bool:
        """Prefill what a later prompt may start with, and return whether all of it is now cached.

        With `only_if_room`, it is prefilled only where what is cached already can be kept beside it.
        """

    def generate(self, request: Request, cancel: Cancel) -> Iterator[Event]:
        """Yield events, then exactly one Done, even when cancelled."""

    def set_adapters(self, adapters: Sequence[Adapter]) -> None:
        """Make these the only adapters in effect. If one is refused, nothing changes."""


@runtime_checkable
class BatchingBackend(Protocol):
    """Writes all of its requests in one thread, a step at a time. The worker uses these in place of the above."""

    def submit(self, request: Request, cancel: Cancel, emit: Emit) -> None: ...

    def submit_prefill(
        self, ids: list[int], cancel: Cancel, only_if_room: bool, end: Callable[[bool], None]
    ) -> None: ...

    def step(self, has_news: Callable[[], bool]) -> bool:
        """Returns whether there was anything to do. It cuts long work short when there is news."""


Loader = Callable[[ModelSpec, Report], tuple[Tokenizer, Backend]]
