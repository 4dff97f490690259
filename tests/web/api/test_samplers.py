import pytest
from pydantic import ValidationError

from modules.config.sampler_settings import SamplerSettings
from modules.config.schema import Settings
from modules.contracts.models import ALL_SAMPLERS
from modules.web.api.requests import CompletionRequest
from tests.config.test_store import CHANGED


def sampling_of(saved=None, **body):
    own = CompletionRequest.model_validate({"prompt": "a"} | body).own_samplers
    return (saved or Settings()).model_copy(update=own).sampling


def test_every_sampler_is_a_field_and_those_left_out_have_their_saved_values():
    samplers = {key: CHANGED[key] for key in ALL_SAMPLERS}
    assert sampling_of(**samplers) == sampling_of(Settings(**samplers)) == SamplerSettings(**samplers).sampling


def test_other_programs_names_and_forms_are_understood():
    theirs = sampling_of(
        ignore_eos=True,
        mirostat=2,
        banned_strings=["a"],
        top_n_sigma=-1,
        custom_token_bans="1,2",
        dry_sequence_breakers='["\\n", "x"]',
    )
    assert theirs == sampling_of(
        ban_eos_token=True,
        mirostat_mode=2,
        banned_words=["a"],
        custom_token_bans=[1, 2],
        dry_sequence_breakers=["\n", "x"],
    )
    assert not sampling_of(ignore_eos=True, ban_eos_token=False).ban_eos_token


@pytest.mark.parametrize("body", [{"custom_token_bans": [-1]}, {"sampler_priority": ["hot"]}, {"dry_base": 0}])
def test_a_bad_value_is_refused_by_name(body):
    with pytest.raises(ValidationError, match=next(iter(body))):
        sampling_of(**body)
