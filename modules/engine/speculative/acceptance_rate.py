"""How often proposed tokens are accepted, learnt as the model writes."""

from dataclasses import dataclass

# The prior weighs as much as this many proposed tokens.
PRIOR_TOKENS = 4
DECAY = 0.99


@dataclass
class AcceptanceRate:
    prior: float
    accepted: float = 0
    proposed: float = 0

    @property
    def probability(self) -> float:
        return (self.accepted + self.prior * PRIOR_TOKENS) / (self.proposed + PRIOR_TOKENS)

    def note(self, is_accepted: bool) -> None:
        self.accepted, self.proposed = self.accepted + is_accepted, self.proposed + 1

    def decay(self) -> None:
        """Drift back to the prior, so that what has failed is tried again in time."""
        self.accepted, self.proposed = self.accepted * DECAY, self.proposed * DECAY
