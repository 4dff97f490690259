"""The settings that decide how words are chosen, under text-generation-webui's names."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..contracts.sampling import USUAL_ORDER, Sampling, Step
from .controls import MAX_TOKENS, Control, Schema
from .sampler_lists import quoted, separated, whole_order

REPETITION, VARIETY = "Penalties and DRY (less repetition)", "XTC, Mirostat and others (more variety)"
BANS, ORDER = "Banned words and tokens", "Order of the samplers"

Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Texts = list[Annotated[str, Field(min_length=1, max_length=200)]]


class PresetSettings(Schema):
    """The settings that a preset holds."""

    temperature: Annotated[
        float,
        Field(ge=0, le=5),
        Control("Samplers", "Temperature", "Higher is more surprising. 0 always takes the likeliest word.", step=0.01),
    ] = 0.7
    top_p: Annotated[
        Share,
        Control(
            "Samplers", "Top-p", "Choose among the likeliest words that add up to this share. 1 is off.", step=0.01
        ),
    ] = 0.95
    top_k: Annotated[
        int,
        Field(ge=0, le=MAX_TOKENS),
        Control(
            "Samplers", "Top-k", "Choose among this many of the likeliest words. 0 is off.", step=1, slider_end=200
        ),
    ] = 0
    min_p: Annotated[
        Share, Control("Samplers", "Min-p", "Rule out words less likely than this share of the best. 0 is off.", 0.01)
    ] = 0.05
    repetition_penalty: Annotated[
        float,
        Field(ge=0.5, le=10),
        Control("Samplers", "Repetition penalty", "Try 1.1 if the model repeats itself. 1 is off.", 0.01, slider_end=3),
    ] = 1.0

    repetition_penalty_range: Annotated[
        int,
        Field(ge=0, le=MAX_TOKENS),
        BeforeValidator(lambda tokens: 0 if tokens == -1 else tokens),  # "all" in llama.cpp and its clients
        Control(REPETITION, "Penalty range", "How many recent tokens count as repeats. 0 is all.", 1, slider_end=8192),
    ] = 1024
    presence_penalty: Annotated[
        Penalty, Control(REPETITION, "Presence penalty", "Avoid words that the reply has used. 0 is off.", step=0.01)
    ] = 0.0
    frequency_penalty: Annotated[
        Penalty, Control(REPETITION, "Frequency penalty", "The same, but more with each use. 0 is off.", step=0.01)
    ] = 0.0
    dry_multiplier: Annotated[
        float,
        Field(ge=0, le=5),
        Control(REPETITION, "DRY multiplier", "How strongly to avoid repeating phrases. Try 0.8; 0 is off.", step=0.01),
    ] = 0.0
    dry_base: Annotated[
        float,
        Field(ge=1, le=4),
        Control(REPETITION, "DRY base", "How much stronger it gets with each repeated token.", step=0.01),
    ] = 1.75
    dry_allowed_length: Annotated[
        int, Field(ge=1, le=20), Control(REPETITION, "DRY allowed length", "So many tokens may repeat freely.", step=1)
    ] = 2
    dry_sequence_breakers: Annotated[
        Texts,
        BeforeValidator(quoted),
        Control(
            REPETITION,
            "DRY sequence breakers",
            r"A phrase ends at any of these. One per line; write \n for a line break.",
            multiline_items=True,
        ),
    ] = list(Sampling.dry_sequence_breakers)

    xtc_probability: Annotated[
        Share,
        Control(
            VARIETY, "XTC probability", "How often the most obvious words are passed over. Try 0.5; 0 is off.", 0.01
        ),
    ] = 0.0
    xtc_threshold: Annotated[
        Share, Control(VARIETY, "XTC threshold", "A word at least this likely counts as obvious.", step=0.01)
    ] = 0.1
    typical_p: Annotated[
        Share, Control(VARIETY, "Typical-p", "Choose among words that are neither dull nor odd. 1 is off.", step=0.01)
    ] = 1.0
    top_n_sigma: Annotated[
        float,
        Field(ge=0, le=5),
        Control(VARIETY, "Top-n-sigma", "Keeps a high temperature sensible. Try 1; 0 is off.", step=0.01),
    ] = 0.0
    mirostat_mode: Annotated[
        Literal[0, 1, 2],
        BeforeValidator(lambda mode: int(mode) if mode in ("0", "1", "2") else mode),  # quoted, as any number may be
        Control(
            VARIETY,
            "Mirostat",
            "Keeps the text evenly surprising. Best with top-p, top-k and min-p off.",
            choices=("Off", "Version 1", "Version 2"),
        ),
    ] = 0
    mirostat_tau: Annotated[
        float, Field(ge=0, le=20), Control(VARIETY, "Mirostat tau", "The target: how surprising, in bits a token.", 0.1)
    ] = 5.0
    mirostat_eta: Annotated[
        Share, Control(VARIETY, "Mirostat eta", "How quickly it steers back to the target.", step=0.01)
    ] = 0.1

    sampler_priority: Annotated[
        list[Step],
        BeforeValidator(whole_order),
        Control(
            ORDER,
            "Sampler order",
            "Each works on the words that those above it have left.",
            choices=(
                *("Repetition penalty", "Presence penalty", "Frequency penalty", "DRY", "Top-n-sigma"),
                *("Temperature", "Top-k", "Top-p", "Typical-p", "Min-p", "XTC"),
            ),
        ),
    ] = list(USUAL_ORDER)


class SamplerSettings(PresetSettings):
    """The settings that an API request may override, under the same names and ranges. Bans outlast a preset."""

    banned_words: Annotated[
        Texts,
        Control(BANS, "Banned words and phrases", "The model cannot write these. One per line; capitals are ignored."),
    ] = []
    custom_token_bans: Annotated[
        list[Annotated[int, Field(ge=0, lt=1 << 31)]],
        BeforeValidator(separated),
        Control(BANS, "Banned token ids", "With commas between them. Each model has its own ids.", lines=1),
    ] = []
    ban_eos_token: Annotated[
        bool, Control(BANS, "Ban the EOS token", "The model never ends early: it writes on to the maximum reply size.")
    ] = False

    @property
    def sampling(self) -> Sampling:
        values: dict[str, Any] = {sampler.name: getattr(self, sampler.name) for sampler in fields(Sampling)}
        values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        return Sampling(**values)
