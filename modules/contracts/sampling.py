"""How the next token is chosen from the model's logits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sampling:
    """Applied in the order of the fields. Each default leaves the model's choice alone."""

    repetition_penalty: float = 1.0
    repetition_penalty_range: int = 1024
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
