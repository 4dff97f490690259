import math

import pytest

from modules.contracts.families import FAMILIES, architecture_of
from tests.support.configurations import OWN_FAMILIES

SIZES = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_experts_per_tok": 2, "linear_conv_kernel_dim": 4}
OPTIONAL_KEYS = (
    "mlp_only_layers",
    "full_attn_idxs",
    "partial_rotary_factor",
    "block_ffn_dim_multiplier",
    "rope_scaling",
)
ODD_VALUES = (0, -1, 5, 1.5, "x", [], [1], {"a": 1}, True, None, math.nan, math.inf)


def config_of(name):
    return {"model_type": name.partition("/")[0]} | SIZES | OWN_FAMILIES[name]


def test_every_family_has_a_tiny_configuration():
    assert {name.partition("/")[0] for name in OWN_FAMILIES} == FAMILIES.keys()


@pytest.mark.parametrize("name", OWN_FAMILIES)
def test_an_odd_value_leaves_a_model_to_transformers_or_describes_one_that_can_run(name):
    config = config_of(name)
    assert architecture_of(config)
    for key in (*config, *OPTIONAL_KEYS):
        for described in filter(None, (architecture_of(config | {key: value}) for value in ODD_VALUES)):
            mixers = [layer.attention for layer in described.layers if layer.attention]
            assert all(mixer.rotary is None or 0 < mixer.rotary.size <= mixer.head_size for mixer in mixers), key
