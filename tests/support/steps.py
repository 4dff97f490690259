"""A step with several sequences in it, which every kind of kernel must compute as each sequence alone."""

import numpy as np
import torch

from modules.kernels.batch import Span
from tests.support.torch_models import transformers_logits

# With these, no router of a tiny model all but ties, which would leave the choice of an expert to rounding.
FIRST, SECOND = torch.randint(2, 320, (2, 50), generator=torch.Generator().manual_seed(5)).tolist()


def row_errors(actual, expected):
    return (actual - expected).norm(dim=1) / expected.norm(dim=1)


def mixed_steps(decoder, folder):
    """Each row's error. The sequences have scattered pages, and a model without a state checks a tree of guesses."""
    for slot in (0, 1):
        decoder.storage.copy_state(None, slot)
    pages = np.array([[[5, 2], [1, 6]], [[3, 0], [4, 2]]], np.int32)

    def span(sequence, start, end, scored):
        return Span((FIRST, SECOND)[sequence][start:end], start, pages[sequence], sequence, scored)

    first, second = transformers_logits(folder, FIRST), transformers_logits(folder, SECOND)
    steps = [
        ([span(0, 0, 5, 1), span(1, 0, 37, 2)], [first[4:5], second[35:37]]),
        ([span(1, 37, 38, 1), span(0, 5, 41, 1)], [second[37:38], first[40:41]]),
        ([span(0, 41, 42, 1)], [first[41:42]]),
        ([span(0, 42, 45, 3), span(1, 38, 39, 1)], [first[42:45], second[38:39]]),
    ]
    if not decoder.storage.is_recurrent:
        tree = Span([FIRST[45], 7, FIRST[46], 8, FIRST[47]], 45, pages[0], scored=5, parents=[-1, 0, 0, 1, 2])
        other = transformers_logits(folder, [*FIRST[:46], 7, 8])
        steps.append(([tree], [torch.stack([first[45], other[46], first[46], other[47], first[47]])]))
    return torch.cat([row_errors(decoder.step(spans), torch.cat(expected)) for spans, expected in steps])
