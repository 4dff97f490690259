"""How the next token is chosen from the model's logits."""

from dataclasses import dataclass
from typing import Literal, get_args

Step = Literal[
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "dry",
    "top_n_sigma",
    "temperature",
    "top_k",
    "top_p",
    "typical_p",
    "min_p",
    "xtc",
]
USUAL_ORDER: tuple[Step, ...] = get_args(Step)


@dataclass(frozen=True)
class Sampling:
    """Bans come first, then the steps in `sampler_priority`, then Mirostat. The defaults change nothing."""

    repetition_penalty: float = 1.0
    repetition_penalty_range: int = 1024
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0
    top_n_sigma: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    mirostat_mode: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    sampler_priority: tuple[Step, ...] = USUAL_ORDER
    banned_words: tuple[str, ...] = ()
    custom_token_bans: tuple[int, ...] = ()
    ban_eos_token: bool = False
