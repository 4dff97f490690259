"""The settings that decide how words are chosen."""

from dataclasses import fields
from typing import Annotated

from pydantic import Field

from ..contracts.sampling import Sampling
from .controls import MAX_TOKENS, Control, Schema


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
