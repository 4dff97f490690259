"""llama.cpp takes what the plan says, and is started again only when it must be."""

import json
import threading

import psutil
import pytest

from modules.catalog.describe import Description, describe
from modules.catalog.footprint import footprint_of
from modules.catalog.planner import plan_for
from modules.contracts.generation import Request, Token
from modules.contracts.messages import Message
from modules.contracts.models import ModelSpec
from modules.contracts.plan import CPU, MemoryOptions
from modules.loaders.servers.gguf import GgufModel
from modules.web.api.schemas import MAX_DEPTH, check_depth
from tests.support.gguf_models import save_tiny_gemma

MB = 1 << 20


def planned_cache(found, reserve_tokens):
    return plan_for(footprint_of(found, "as-saved"), MemoryOptions(reserve_tokens), {CPU: 1 << 40}).usage[CPU].cache


@pytest.fixture
def start(tmp_path):
    models = []

    def start(reserve_tokens, **sizes):
        found = describe(save_tiny_gemma(tmp_path / "gemma.gguf", **sizes))
        options = {"metadata": found.metadata, "memory_options": MemoryOptions(reserve_tokens), "threads": 1}
        models.append(GgufModel(ModelSpec("gemma", "gguf", str(tmp_path), found.weights, **options)))
        return found, models[-1]

    yield start
    for model in models:
        model._server.stop()


def reply(model, ids, max_new_tokens, **options):
    events = model.generate(Request(ids, max_new_tokens, **options), threading.Event())
    started = next(events)
    events.close()
    return started


def test_context_checkpoints_stay_within_the_plan_and_still_spare_the_prefill(start):
    found, model = start(4096, heads=8, head_size=128, window=256)
    server, chat, sizes = psutil.Process(model._server._process.pid), [], []
    for turn in range(14):
        chat += [Message("user", f"Question {turn}. " * 20)]
        ids = model.render(chat)
        started, *_ = model.generate(Request(ids, 2), threading.Event())
        chat += [Message("assistant", "Yes.")]
        sizes.append(server.memory_info().rss)
    assert max(sizes) - sizes[0] < planned_cache(found, 4096) < 100 * MB
    assert started.cached_tokens > len(ids) - 1000


def test_a_recurrent_state_is_priced_with_its_checkpoints(tmp_path):
    (file := tmp_path / "hybrid.gguf").write_bytes(b"")
    plain = {"block_count": 32, "full_attention_interval": 4}
    hybrid = plain | {"ssm.state_size": 128, "ssm.inner_size": 4096}
    sizes = [planned_cache(Description(tmp_path, (file,), "gguf", "", 4, 1, keys), 2048) for keys in (plain, hybrid)]
    assert sizes[1] - sizes[0] == 4 * 24 * 2 * MB


def test_long_and_short_replies_in_turn_cost_one_restart(start):
    _, model = start(512)
    servers = []
    for turn, max_new_tokens in enumerate([8, 4000, 8, 4000, 8], start=1):
        reply(model, [65] * 90 * turn, max_new_tokens, reserve_tokens=512)
        servers.append(model._server._process)
    assert servers[0] is not servers[1] and len(set(servers[1:])) == 1

    reply(model, [65], 8, reserve_tokens=256)
    assert model._server.http.get("/props")["default_generation_settings"]["n_ctx"] < 1024


def test_the_deepest_schema_that_is_allowed_is_enforced(start):
    schema = {"type": "null"}
    for _ in range((MAX_DEPTH - 1) // 2):
        schema = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
    check_depth(schema)
    events = start(512)[1].generate(Request([65], 1, json_schema=json.dumps(schema)), threading.Event())
    assert Token("{") in list(events)
