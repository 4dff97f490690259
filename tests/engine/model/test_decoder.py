"""What our own decoder does beyond one sequence in a whole cache."""

import pytest
import torch

from modules.contracts import plan
from modules.kernels.cpu.numba_ops import NumbaOps
from modules.kernels.torch_ops import TorchOps
from tests.engine.model.test_families import TOLERANCE
from tests.support.configurations import OWN_FAMILIES
from tests.support.kernels import use_exact_kernels
from tests.support.steps import mixed_steps, row_errors
from tests.support.torch_models import load, resumed, save_tiny, transformers_logits

CHAT, EDIT, OTHER = torch.randint(2, 320, (3, 700), generator=torch.Generator().manual_seed(3)).tolist()
# One row's error is noisier than that of all together.
ROW_TOLERANCE = 2.5 * TOLERANCE


@pytest.mark.parametrize("ops", [NumbaOps, TorchOps])
@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma4_text", "gpt_oss", "qwen3_5_moe_text", "lfm2"])
@torch.inference_mode()
def test_sequences_in_one_step_are_computed_as_each_alone(family, ops, tmp_path, monkeypatch):
    if ops is TorchOps:
        use_exact_kernels(monkeypatch)
    folder = save_tiny(tmp_path, family, **OWN_FAMILIES[family])
    decoder = load(folder)[1].runner.model
    assert set(decoder.kinds_of_ops.values()) == {ops}
    assert mixed_steps(decoder, folder).max() < ROW_TOLERANCE


@pytest.mark.parametrize("family", ["mistral", "gemma3_text"])
@torch.inference_mode()
def test_a_chat_outgrows_what_sliding_layers_keep(family, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "REWIND_TOKENS", 208)
    folder = save_tiny(tmp_path, family, **OWN_FAMILIES[family])
    _, backend = load(folder, reserve_tokens=1024)

    def cached_tokens_of(ids):
        kept, logits = resumed(backend, ids, len(ids) - 6, decoded=5)
        assert row_errors(logits, transformers_logits(folder, ids)[kept:]).max() < ROW_TOLERANCE
        return kept

    assert cached_tokens_of(CHAT) == 0
    near = CHAT[:600] + EDIT[:50]
    assert cached_tokens_of(near) == 600
    assert cached_tokens_of(OTHER[:60]) == 0
    assert cached_tokens_of(near + EDIT[50:90]) >= 640
    assert cached_tokens_of(OTHER[100:400]) == 0  # it fills the sliding layers, but for the chat's window
    assert cached_tokens_of(near + EDIT[50:120]) >= 684
    assert cached_tokens_of(CHAT[:200] + EDIT[:150]) < 200

    slots = [pool.keys.shape[1] for pool in backend.runner.model.storage.pools.values()]
    assert slots == ([256, 256] if family == "mistral" else [256, 1024])
