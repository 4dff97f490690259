"""Applies a model's saved LoRAs, so that one that is missing or damaged costs none of the others."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ..config.model_settings import MAX_LORA_WEIGHT
from ..contracts.errors import BadInput, BadModel, WorkerFault

log = logging.getLogger(__name__)

Weights = dict[str, float]


@dataclass(frozen=True)
class AppliedLoras:
    weights: Weights
    problem: str | None  # names those that were left out


def check_weights(weights: Mapping[str, object]) -> None:
    for name, weight in weights.items():
        if not (isinstance(weight, int | float) and abs(weight) <= MAX_LORA_WEIGHT):
            raise BadInput(f"The weight of {name} must be a number from -{MAX_LORA_WEIGHT} to {MAX_LORA_WEIGHT}.")


def apply_loras(
    apply: Callable[[Weights], None], wanted: Mapping[str, float], optional: Collection[str]
) -> AppliedLoras:
    """`apply` takes all that it is given or nothing. If a LoRA that is not `optional` is refused, nothing changes."""
    applied = {name: weight for name, weight in wanted.items() if name not in optional}
    if len(applied) < len(wanted) and not _refusal(apply, dict(wanted)):
        return AppliedLoras(dict(wanted), None)
    apply(applied)
    problems = []
    for name in (name for name in wanted if name in optional):
        if refusal := _refusal(apply, applied | {name: wanted[name]}):
            log.error("%s", refusal)
            problems.append(f"{refusal} The model is running without {name}, which stays saved.")
        else:
            applied = applied | {name: wanted[name]}
    return AppliedLoras({name: wanted[name] for name in wanted if name in applied}, " ".join(problems) or None)


def _refusal(apply: Callable[[Weights], None], weights: Weights) -> BadModel | None:
    try:
        apply(weights)
    except WorkerFault:
        raise
    except BadModel as error:
        return error
    return None
