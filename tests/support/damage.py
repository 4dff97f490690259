"""Hypothesis strategies that spoil a good file a little, which reaches further into a reader than noise does."""

import copy

from hypothesis import strategies as st

ODD_NUMBERS = [0, -1, 1, 3, 2**31, -(2**63) - 1, 10**30, 0.5, 1e308, float("inf"), float("nan")]
ODD_TEXTS = [
    "",
    " ",
    "\0",
    "../x",
    "CON",
    "{{char}}",
    "/(a*)*$/",
    "9" * 13,
    "0001-01-01",
    "9999-12-31T23:59",
    "灯🦜\r\n",
]
VALUES = st.recursive(
    st.sampled_from([None, True, False, *ODD_NUMBERS, *ODD_TEXTS]) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "text", "0"]), inner),
    max_leaves=4,
)


def _slots(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _slots(node[key])


@st.composite
def with_odd_values(draw, document):
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 3))):
        if slots := list(_slots(document)):
            owner, key = slots[draw(st.integers(0, len(slots) - 1))]
            if draw(st.integers(0, 5)):
                owner[key] = copy.deepcopy(draw(VALUES))
            else:
                del owner[key]
    return document


@st.composite
def with_odd_bytes(draw, data, within=None):
    """`within` keeps the damage to so many bytes at the start."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, within or len(data)))
        new = draw(st.binary(min_size=1, max_size=4))
        data[offset : offset + draw(st.sampled_from([len(new)] * 4 + [0, 9, len(data)]))] = new
    return bytes(data)
