import pytest
import torch

from modules.contracts.plan import Plan
from modules.engine import placement
from modules.engine.decoder import decoder
from modules.kernels.torch_ops import TorchOps
from tests.support.configurations import OWN_FAMILIES, SLIDING
from tests.support.draft_heads import guesses_of, save_tiny_with_head
from tests.support.steps import mixed_steps
from tests.support.torch_models import load, logits_of, relative_error, resumed, save_tiny, transformers_logits

IDS = list(range(5, 65))
GPU = "cuda:0"


def on_the_gpu(folder, blocks=2, **options):
    return load(folder, plan=Plan(1024, (GPU,) * blocks, GPU, {}, {}), **options)[1]


@pytest.mark.parametrize("family", OWN_FAMILIES)
@torch.inference_mode()
def test_each_family_matches_transformers(gpu, family, tmp_path, capsys):
    folder = save_tiny(tmp_path, family, torch.float16, **OWN_FAMILIES[family])
    model = on_the_gpu(folder, OWN_FAMILIES[family].get("num_hidden_layers", 2)).runner.model
    errors = mixed_steps(model, folder).sort().values
    has_bfloat = any(device.dtype == torch.bfloat16 for device in model.kinds_of_ops)
    # Rounding may send a row to another expert.
    assert errors[-2 if model.architecture.has_experts else -1] < (0.06 if has_bfloat else 0.01)
    assert "do not work" not in capsys.readouterr().err


@torch.inference_mode()
def test_an_8_bit_cache(gpu, tmp_path):
    folder = save_tiny(tmp_path, "mistral", torch.float16, **SLIDING)
    model = on_the_gpu(folder, cache_bits=8).runner.model
    assert mixed_steps(model, folder).max() < 0.02
    assert model.storage.pools[0].keys.dtype == torch.int8


@torch.inference_mode()
def test_recorded_steps_carry_on_across_rewinds_and_a_resized_cache(gpu, tmp_path):
    folder = save_tiny(tmp_path, "mistral", torch.float16, **SLIDING)
    backend, expected = on_the_gpu(folder), transformers_logits(folder, IDS)
    for kept, limit in ((0, 1024), (20, 1024), (40, 100)):
        backend.runner.blocks.follow_limits(limit)
        cached, logits = resumed(backend, IDS, kept, decoded=len(IDS) - kept)
        assert cached == kept and relative_error(logits, expected[kept:]) < 0.01


class DropsItsWrites(TorchOps):
    def rope_and_store(self, heads, *others):
        super().rope_and_store(heads if self.batch.capacity > 1 else heads[:1], *others)


class CannotCompile(TorchOps):
    def norm(self, *_):
        raise RuntimeError("no compiler")


@pytest.mark.parametrize(("fast", "words"), [(DropsItsWrites, "off by"), (CannotCompile, "no compiler")])
def test_fast_kernels_that_fail_or_disagree_are_replaced(gpu, fast, words, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(placement.Device, "fastest_ops", lambda device: fast)
    monkeypatch.setattr(decoder, "TOLERANCE", 0.02)
    folder = save_tiny(tmp_path, "mistral", torch.float16, **SLIDING)
    backend = on_the_gpu(folder)
    assert words in capsys.readouterr().err
    assert relative_error(logits_of(backend, IDS), transformers_logits(folder, IDS)) < 0.01


@torch.inference_mode()
def test_a_nan_in_the_cache_does_not_outlive_its_reply(gpu, tmp_path):
    backend = on_the_gpu(save_tiny(tmp_path, "llama", torch.float16))
    for storage in backend.runner.model.storage.pools[0]:
        storage.fill_(torch.nan)
    assert logits_of(backend, [5]).isfinite().all()


def test_gemma_keeps_values_that_float16_cannot_hold(gpu, tmp_path):
    folder = save_tiny(tmp_path, "gemma3_text", torch.float16, **OWN_FAMILIES["gemma3_text"], initializer_range=40.0)
    assert logits_of(on_the_gpu(folder), IDS).isfinite().all()


@torch.inference_mode()
def test_a_draft_head_guesses_as_it_does_on_the_cpu(gpu, tmp_path):
    folder = save_tiny_with_head(tmp_path, "qwen3_5_text")[1]
    actual, expected = (guesses_of(backend, IDS[:20], [7, 8]) for backend in (on_the_gpu(folder, 3), load(folder)[1]))
    assert relative_error(actual, expected) < 0.02
