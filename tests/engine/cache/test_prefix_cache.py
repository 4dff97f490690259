"""Chats that were set aside, and prompts that were read ahead, give a cold start's logits."""

import random
import threading

import pytest
import torch

from modules.kernels.kv_format import PAGE_TOKENS
from tests.support.torch_models import chat, events_of, load, logits_of, resumed, save_tiny

NEVER = threading.Event()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"), "llama", torch.float16)


def cached(backend, ids):
    return events_of(backend, ids, max_new_tokens=1)[0].cached_tokens


def test_going_back_to_a_recent_chat_prefills_only_its_new_tokens(tiny):
    _, backend = load(tiny, reserve_tokens=320)
    for seed in range(3):
        assert cached(backend, chat(seed, 250)) == 0
    for seed in range(3):
        assert cached(backend, chat(seed, 270)) == 250


def test_a_short_side_request_needs_only_the_room_of_a_reply(tiny):
    _, backend = load(tiny, reserve_tokens=1024)  # all that the model has
    cached(backend, chat(0, 900))
    cached(backend, chat(1, 40))
    assert cached(backend, chat(0, 920)) == 900
    assert backend.runner.blocks.capacity == 1024


def test_without_room_the_beginning_of_the_other_chat_is_kept(tiny):
    _, backend = load(tiny, reserve_tokens=1024)
    cached(backend, chat(0, 700))
    cached(backend, chat(1, 640))
    assert 1024 - 640 - 2 * PAGE_TOKENS <= cached(backend, chat(0, 720)) <= 1024 - 640


def test_a_chat_that_moves_on_or_is_answered_again_takes_no_more_memory(tiny):
    _, backend = load(tiny, reserve_tokens=400)
    system, turns = chat(0, 20), chat(1, 2000)
    for start in range(0, 1000, 100):
        events_of(backend, system + turns[start : start + 240], max_new_tokens=140)
        events_of(backend, system + turns[start : start + 240], max_new_tokens=1)
        cached(backend, system + turns[start : start + 340])
    assert backend.runner.blocks.capacity == 416


def test_prefilling_past_a_step_leaves_what_regenerate_needs(tiny):
    _, backend = load(tiny, reserve_tokens=400)
    turns = chat(0, 500)
    cached(backend, turns[:350])
    assert backend.prefill(turns[100:400], NEVER, only_if_room=True)
    assert cached(backend, turns[:350]) == 349
    assert cached(backend, turns[100:420]) == 300


def test_a_later_window_is_not_prefilled_at_the_cost_of_the_present_one(tiny):
    _, backend = load(tiny, reserve_tokens=1024)
    cached(backend, chat(0, 800))
    assert not backend.prefill(chat(0, 900)[200:], NEVER, only_if_room=True)
    assert backend.prefill(chat(0, 100), NEVER)
    assert cached(backend, chat(0, 820)) == 800


@pytest.mark.parametrize("cache_bits", [16, 8])
@torch.inference_mode()
def test_any_order_of_chats_edits_and_read_ahead_gives_a_cold_starts_logits_to_the_last_bit(tiny, cache_bits):
    (_, backend), (_, cold) = (load(tiny, reserve_tokens=300, cache_bits=cache_bits) for _ in range(2))
    choose, returns = random.Random(cache_bits), 0

    for _ in range(80):
        ids = (
            chat(9, choose.choice([0, 45]))
            + chat(choose.randrange(5), choose.randrange(1, 600))[choose.choice([0, 0, 0, 70]) :]
        )
        ids += chat(choose.random(), choose.randrange(1, 40))
        if choose.random() < 0.3:
            backend.prefill(ids, NEVER, only_if_room=choose.random() < 0.5)
            continue
        backend.runner.blocks.follow_limits(choose.choice([300] * 9 + [650]))
        kept, logits = resumed(backend, ids, len(ids) - 1)
        returns += kept > 45
        assert torch.equal(logits, logits_of(cold, ids)[kept:])
    assert returns > 5
