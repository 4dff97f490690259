"""A chat's KV cache outlasts the worker, and a file that cannot be trusted is only a miss."""

import os
import random
import shutil
import stat

import pytest

from modules.contracts.generation import SavedCache
from modules.contracts.models import Adapter, Rope
from tests.engine.model.test_lora import dense, save_lora
from tests.engine.test_scheduler import END, ENDLESS, Client, loaded, run
from tests.support.torch_models import chat, events_of

PROMPT = [*chat(0, 400), END, 7, 8]


@pytest.fixture
def turn(tmp_path):
    """Answers in a chat, and then stays idle."""

    def turn(backend, ids, chat_id="a", most_bytes=1 << 30, **options):
        (folder := tmp_path / "kv" / chat_id / str(random.random())).mkdir(parents=True)
        saved = SavedCache(folder, most_bytes)
        started, *events = events_of(backend, ids, 40, ENDLESS, top_logprobs=0, saved_cache=saved, **options)
        run(backend)
        return started.cached_tokens, events

    return turn


def files_in(tmp_path, chat_id="*"):
    return sorted(tmp_path.glob(f"kv/{chat_id}/*/*"), key=lambda file: int(file.name.split("-")[1]))


@pytest.mark.parametrize("cache_bits", [16, 8])
@pytest.mark.parametrize("family", ["llama", "gemma3_text", "mistral", "qwen3_5_text"])
def test_after_a_restart_only_the_end_is_prefilled_and_the_reply_is_the_same(tmp_path, turn, family, cache_bits):
    def restarted():
        return loaded(tmp_path / "model", family, cache_bits=cache_bits)

    _, reply = turn(restarted(), PROMPT)
    cached, again = turn(restarted(), PROMPT)
    assert cached >= 384 and again == reply

    later = [*PROMPT, *(token.id for token in reply[:-1]), END, *chat(1, 30)]
    cached, reply = turn(restarted(), later)
    assert cached >= 416 and reply == events_of(restarted(), later, 40, ENDLESS, top_logprobs=0)[1:]


def test_a_turn_writes_only_its_new_blocks_for_this_account_alone(tmp_path, turn):
    backend = loaded(tmp_path / "model")
    _, reply = turn(backend, PROMPT)
    first = files_in(tmp_path)
    turn(backend, [*PROMPT, *(token.id for token in reply[:-1]), *chat(1, 24)])
    assert set(first) < set(files_in(tmp_path)) and len(files_in(tmp_path)) == len(first) + 2
    assert os.name == "nt" or {stat.S_IMODE(file.stat().st_mode) for file in first} == {0o600}


def test_neither_lore_nor_a_request_without_a_folder_is_saved(tmp_path, turn):
    backend = loaded(tmp_path / "model")
    turn(backend, PROMPT, stable_tokens=200)
    events_of(backend, chat(1, 400))
    run(backend)
    assert int(files_in(tmp_path)[-1].name.split("-")[1]) <= 200


def test_a_page_that_is_saved_in_part_holds_nothing_of_what_followed(tmp_path, turn):
    for seed, chat_id in enumerate("ab"):
        turn(loaded(tmp_path / "model", "qwen3_5_text"), PROMPT[:200] + chat(seed, 60), chat_id, stable_tokens=200)
    one, other = ({file.name: file.read_bytes() for file in files_in(tmp_path, chat_id)} for chat_id in "ab")
    assert one == other and any("-200-" in name for name in one)


def test_a_request_that_is_stopped_at_once_costs_nothing_that_was_saved(tmp_path, turn):
    turn(loaded(tmp_path / "model"), PROMPT)
    backend, saved = loaded(tmp_path / "model"), files_in(tmp_path)
    Client(backend, PROMPT, saved_cache=SavedCache(saved[0].parent, 1 << 30)).cancel.set()
    run(backend)
    assert files_in(tmp_path) == saved


@pytest.mark.parametrize("change", ["weights", "rope", "lora", "cache type"])
def test_whatever_shapes_the_cache_is_in_its_key(tmp_path, turn, change):
    folder = tmp_path / "model"
    turn(loaded(folder), PROMPT)
    if change == "weights":
        os.utime(folder / "model.safetensors")
    backend = loaded(folder, **{"rope": {"rope": Rope(alpha=2)}, "cache type": {"cache_bits": 8}}.get(change, {}))
    if change == "lora":
        save_lora(dense(folder), tmp_path / "lora")
        backend.set_adapters([Adapter("one", tmp_path / "lora")])
    assert turn(backend, PROMPT)[0] == 0
    assert change == "weights" or turn(loaded(folder), PROMPT)[0] == 384  # for when the user switches back


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "qwen3_5_text"])
def test_a_damaged_file_is_a_miss_and_is_saved_again(tmp_path, turn, family):
    _, reply = turn(loaded(tmp_path / "model", family), PROMPT)
    choose = random.Random(family)
    for damage in (
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: bytes(len(data)),
        lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:],
        lambda data: files_in(tmp_path)[0].read_bytes(),
    ):
        file = choose.choice(files_in(tmp_path)[1:12])
        file.write_bytes(damage(file.read_bytes()))
        (file.parent / f"{file.name[:16]}-notes.txt").write_text("Not ours.")
        cached, again = turn(loaded(tmp_path / "model", family), PROMPT)
        assert cached < 384 and again == reply
    assert turn(loaded(tmp_path / "model", family), PROMPT)[0] >= 384


def test_the_chat_that_was_longest_unused_makes_way(tmp_path, turn):
    backend = loaded(tmp_path / "model")
    turn(backend, PROMPT)
    most_bytes = int(2.5 * sum(file.stat().st_size for file in files_in(tmp_path)))
    for seed, chat_id in enumerate("bc", start=1):
        turn(backend, chat(seed, 403), chat_id, most_bytes)
    assert sum(file.stat().st_size for file in files_in(tmp_path)) <= most_bytes
    assert [len(files_in(tmp_path, chat_id)) for chat_id in "abc"] == [6, 13, 13]
    assert turn(loaded(tmp_path / "model"), PROMPT)[0] == 6 * 32


def test_a_folder_that_was_erased_meanwhile_is_not_made_again(tmp_path):
    backend = loaded(tmp_path / "model")
    (folder := tmp_path / "kv" / "a" / "1").mkdir(parents=True)
    events_of(backend, PROMPT, saved_cache=SavedCache(folder, 1 << 30))
    backend.step(lambda: False)
    assert files_in(tmp_path)
    shutil.rmtree(folder)
    run(backend)
    assert not folder.exists()
