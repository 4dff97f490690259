"""Every setting, once: its type, range and default, and the words beside its control."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..contracts.generation import Sampling
from ..contracts.models import Precision, Rope

MAX_TOKENS = 1 << 20
MAX_SEED = (1 << 32) - 2  # llama.cpp reads the next one as "random"


@dataclass(frozen=True)
class Control:
    section: str
    label: str
    help: str
    step: float | None = None  # makes a number a slider
    slider_end: float | None = None  # where the slider stops short of the largest legal value
    choices: tuple[str, ...] = ()  # a label for each value of a Literal
    multiline_items: bool = False  # the items of a list may hold line breaks


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def controls(cls) -> dict[str, Control]:
        return {
            key: note for key, field in cls.model_fields.items() for note in field.metadata if isinstance(note, Control)
        }


class SamplerSettings(Schema):
    """The settings that an API request may override, under the same names and ranges."""

    temperature: Annotated[
        float,
        Field(ge=0, le=5),
        Control("Wording", "Temperature", "Higher is more surprising. 0 always takes the likeliest word.", step=0.01),
    ] = 0.7
    top_p: Annotated[
        float,
        Field(ge=0, le=1),
        Control("Wording", "Top-p", "Choose among the likeliest words that add up to this share. 1 is off.", step=0.01),
    ] = 0.95
    top_k: Annotated[
        int,
        Field(ge=0, le=MAX_TOKENS),
        Control("Wording", "Top-k", "Choose among this many of the likeliest words. 0 is off.", step=1, slider_end=200),
    ] = 0
    min_p: Annotated[
        float,
        Field(ge=0, le=1),
        Control("Wording", "Min-p", "Rule out words less likely than this share of the best. 0 is off.", step=0.01),
    ] = 0.05
    repetition_penalty: Annotated[
        float,
        Field(ge=0.5, le=2),
        Control("Wording", "Repetition penalty", "Try 1.1 if the model repeats itself. 1 is off.", step=0.01),
    ] = 1.0
    repetition_penalty_range: Annotated[
        int,
        Field(ge=0, le=MAX_TOKENS),
        Control(
            "Wording", "Penalty range", "How many recent tokens count as repeats. 0 is all.", step=1, slider_end=8192
        ),
    ] = 1024

    @property
    def sampling(self) -> Sampling:
        return Sampling(**{sampler.name: getattr(self, sampler.name) for sampler in fields(Sampling)})


class ModelSettings(Schema):
    """Remembered for each model, under its exact name."""

    precision: Annotated[
        Precision,
        Control(
            "Loading",
            "Precision",
            "4 bits need about a third of the memory. A model that is already packed loads as it is.",
            choices=("As saved", "4 bits", "8 bits", "4 bits (bitsandbytes)", "8 bits (bitsandbytes)"),
        ),
    ] = "as-saved"
    cache_type: Annotated[
        Literal[16, 8],
        Control("Loading", "Cache", "8 bits halve the memory that a long chat takes.", choices=("16-bit", "8-bit")),
    ] = 16
    disk: Annotated[bool, Control("Loading", "Use the disk for what does not fit", "Very slow.")] = False
    rope_freq_base: Annotated[float, Field(ge=0), Control("Rope", "Rope base", "0 asks the model.")] = 0
    alpha_value: Annotated[
        float, Field(ge=1, le=64), Control("Rope", "Alpha", "Stretches the context by raising the base. 1 is off.")
    ] = 1
    compress_pos_emb: Annotated[
        float, Field(ge=1, le=64), Control("Rope", "Compression", "For models tuned with linear scaling. 1 is off.")
    ] = 1
    loras: dict[str, Annotated[float, Field(ge=-4, le=4)]] = {}

    @property
    def rope(self) -> Rope:
        alpha, compression = (value if value > 1 else None for value in (self.alpha_value, self.compress_pos_emb))
        return Rope(self.rope_freq_base or None, alpha, compression)


class Settings(SamplerSettings):
    max_prompt_tokens: Annotated[
        int,
        Field(ge=16, le=MAX_TOKENS),
        Control(
            "Memory",
            "Maximum prompt size in tokens",
            "How much of the chat the model sees. Lower it to use less memory; nothing is deleted.",
            step=1,
            slider_end=32768,
        ),
    ] = 8192
    max_new_tokens: Annotated[
        int,
        Field(ge=1, le=MAX_TOKENS),
        Control(
            "Memory",
            "Maximum reply size in tokens",
            "A token is about three quarters of a word.",
            step=1,
            slider_end=4096,
        ),
    ] = 512
    history_step: Annotated[
        float,
        Field(ge=0, le=0.5),
        Control(
            "Memory",
            "Share of the prompt that leaves at once",
            "Old turns leave in steps, so most replies start at once. 0 keeps all that fits, and is slower.",
            step=0.01,
        ),
    ] = 0.25
    system_prompt: Annotated[
        str, Control("Instructions", "System prompt", "Comes first in every chat, and never leaves the model's view.")
    ] = "You are a helpful assistant."
    stop_strings: Annotated[
        list[Annotated[str, Field(min_length=1)]],
        Control(
            "Instructions",
            "Stop strings",
            r"A reply ends before any of these. One a line; write \n for a line break.",
            multiline_items=True,
        ),
    ] = []
    seed: Annotated[
        int,
        Field(ge=-1, le=MAX_SEED),
        Control("Wording", "Seed", "The same seed repeats the same reply. -1 takes a new one each time."),
    ] = -1
    theme: Annotated[
        Literal["system", "light", "dark"],
        Control("Appearance", "Theme", "", choices=("Like the system", "Light", "Dark")),
    ] = "system"
    model_folders: Annotated[
        list[str], Control("Folders", "More model folders", "Models that other programs keep. One folder a line.")
    ] = []
    models: dict[str, ModelSettings] = {}

    @property
    def reserve_tokens(self) -> int:
        return self.max_prompt_tokens + self.max_new_tokens


def problems(error: ValidationError) -> list[tuple[tuple[Any, ...], str]]:
    """Each problem's place, and a phrase such as "should be less than or equal to 5"."""
    return [(problem["loc"], problem["msg"].removeprefix("Input ")) for problem in error.errors()]
