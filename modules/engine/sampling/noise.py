"""The randomness of sampling, as a function of the seed, the position in the reply and the token.

Each token's chance is divided by an exponential variate, and the largest wins. A draft model that is given the same
noise then mostly picks what the target will (Daliri and others, 2024, "Coupling without Communication").
"""

import numpy as np

from .candidates import Candidates

# Groups of tokens race first, and then the winner's members, which spares a variate for each token of the vocabulary.
GROUP_BITS = 10
GROUPS = 1 << GROUP_BITS


class Noise:
    def __init__(self, seed: int, position: int, attempt: int = 0) -> None:
        random = np.random.default_rng([seed, position, attempt])
        self.coin = random.random()
        self._of_groups, self._of_members = random.standard_exponential((2, GROUPS)) + 1e-300

    def winner(self, candidates: Candidates) -> int:
        """Its index among them."""
        groups, weights = candidates.tokens & GROUPS - 1, candidates.weights
        totals = np.bincount(groups, weights, GROUPS)
        members = np.flatnonzero(groups == (totals / self._of_groups).argmax())
        return int(members[(weights[members] / self._of_members[candidates.tokens[members] >> GROUP_BITS]).argmax()])
