"""Runs tests/gpu, then the users' cases on random GPTQ weights, each under its cap on VRAM.

It needs no download and no UI package. The peer is transformers' `generate` on 16-bit weights of
the same shape: on the GPU whole, or under accelerate's offload where Longtalk is split too.
"""

import argparse
import gc
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from accelerate import dispatch_model, infer_auto_device_map, init_empty_weights
from accelerate.utils import set_module_tensor_to_device
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, LlamaConfig

from modules.catalog.describe import describe
from modules.catalog.footprint import footprint_of
from modules.catalog.planner import plan_for
from modules.contracts.generation import Request, Token
from modules.contracts.models import ModelSpec
from modules.contracts.plan import CPU, DISK, MemoryOptions, Plan
from modules.loaders.checkpoints import gptq

from .bandwidth import read_bandwidth

ROOT = Path(__file__).parents[1]
GPU, GIB = "cuda:0", 1 << 30
CONTEXT_TOKENS, NEW_TOKENS, GROUP = 2048, 32, 128
# Hidden size, inner size, blocks and heads; then the caps to try, in GiB.
CASES = {
    "7B": ((4096, 11008, 32, 32), (6, 24)),
    "13B": ((5120, 13824, 40, 40), (8, 10)),
    "tiny": ((256, 512, 4, 4), (1,)),
}


def write_checkpoint(folder: Path, config: Any) -> None:
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in AutoModelForCausalLM.from_config(config).state_dict().items()}
    tensors = {}
    for name, shape in shapes.items():
        if "_proj" in name:
            layer, (outputs, inputs) = name.removesuffix(".weight"), shape
            tensors[f"{layer}.qweight"] = torch.randint(-(1 << 31), 1 << 31, (inputs // 8, outputs), dtype=torch.int32)
            tensors[f"{layer}.qzeros"] = torch.full((inputs // GROUP, outputs // 8), 0x77777777, dtype=torch.int32)
            signs = torch.randint(2, (inputs // GROUP, outputs)) * 2 - 1  # so that the weights' mean is 0
            tensors[f"{layer}.scales"] = (signs * 0.1 / inputs**0.5).half()
        else:
            tensors[name] = (torch.randn(shape) / 50 if len(shape) > 1 else torch.ones(shape)).half()
    save_file(tensors, folder / "model.safetensors")
    config.save_pretrained(folder)
    for file in (ROOT / "tests/data/gptq/4bit-128g").glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)


def our_speed(folder: Path, plan: Plan) -> float:
    """Tokens a second with a short prompt, after a full context has shown that the plan holds."""
    spec = ModelSpec(
        folder.name,
        "gptq",
        str(folder),
        describe(folder).weights,
        memory_options=MemoryOptions(CONTEXT_TOKENS),
        plan=plan,
        speculate=False,
    )
    _, backend = gptq.load(spec, lambda progress: None)
    for prompt_tokens in (CONTEXT_TOKENS - NEW_TOKENS, 8):
        events = backend.generate(Request([5] * prompt_tokens, NEW_TOKENS), threading.Event())
        arrivals = [time.perf_counter() for event in events if isinstance(event, Token)]
    return (len(arrivals) - 2) / (arrivals[-1] - arrivals[1])


def _parameters(config: Any) -> int:
    return int(config.num_hidden_layers * config.hidden_size * (4 * config.hidden_size + 3 * config.intermediate_size))


def peer_speed(config: Any, cap_bytes: int | None) -> float:
    device = torch.device(GPU if torch.cuda.is_available() else CPU)
    if torch.cuda.is_available() and 2.2 * _parameters(config) > torch.cuda.mem_get_info()[0]:
        cap_bytes = cap_bytes or torch.cuda.mem_get_info()[0]  # in 16 bits it is too large for this GPU
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    for name, empty in model.named_parameters():  # the values do not change the time
        set_module_tensor_to_device(
            model, name, CPU if cap_bytes else device, torch.full(empty.shape, 1e-3, dtype=empty.dtype)
        )
    if cap_bytes:
        limits = {0: cap_bytes - GIB, CPU: psutil.virtual_memory().total}
        model = dispatch_model(
            model, infer_auto_device_map(model, limits, no_split_module_classes=["LlamaDecoderLayer"])
        )
    else:
        model.to(device)
    for count in (2, 8 if cap_bytes else NEW_TOKENS):
        started = time.perf_counter()
        model.generate(torch.full((1, 8), 5, device=device), min_new_tokens=count, max_new_tokens=count).tolist()
    return count / (time.perf_counter() - started)


def cap_vram(cap_bytes: int | None) -> None:
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, (cap_bytes or total) / total))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["7B", "13B"], help="7B, 13B, or tiny to try this script")
    shapes, has_gpu = parser.parse_args().shapes, torch.cuda.is_available()
    failed = subprocess.run([sys.executable, "-m", "pytest", "-q", "--confcutdir", "tests/gpu", "tests/gpu"], cwd=ROOT)

    print(torch.cuda.get_device_name() if has_gpu else "There is no GPU, so these are the CPU's figures.")
    bytes_a_second = read_bandwidth(torch.device(GPU if has_gpu else CPU))
    for shape in shapes:
        (hidden, inner, blocks, heads), caps = CASES[shape]
        sizes = {
            "hidden_size": hidden,
            "intermediate_size": inner,
            "num_hidden_layers": blocks,
            "num_attention_heads": heads,
        }
        config = LlamaConfig.from_dict(sizes | {"max_position_embeddings": CONTEXT_TOKENS, "eos_token_id": None})
        with tempfile.TemporaryDirectory() as name:
            write_checkpoint(folder := Path(name), config)
            model = footprint_of(describe(folder), "as-saved")
            for cap in caps:
                free = (
                    {GPU: min(cap * GIB, torch.cuda.get_device_properties(0).total_memory - GIB // 2)}
                    if has_gpu
                    else {}
                )
                plan = plan_for(
                    model, MemoryOptions(CONTEXT_TOKENS), free | {CPU: psutil.virtual_memory().available, DISK: 0}
                )
                on_gpu = plan.usage.get(GPU)
                cap_vram(free[GPU] - on_gpu.runtime if on_gpu else None)  # torch's cap does not count CUDA's own memory
                ours = our_speed(folder, plan)
                peak = torch.cuda.max_memory_reserved() if has_gpu else 0
                cap_vram(None)
                theirs = peer_speed(config, cap * GIB if on_gpu and CPU in plan.blocks else None)
                read_bytes = sum(model.block_bytes) + model.outer_bytes / 2  # the embedding is only looked up
                result = {
                    "case": f"{shape} on {cap} GiB",
                    "layers": plan.layers,
                    "peak / plan": on_gpu and round(peak / (on_gpu.total - on_gpu.runtime), 2),
                    "tokens/s": round(ours, 1),
                    "times the peer": round(ours / theirs, 2),
                    "share of bandwidth": round(ours * read_bytes / bytes_a_second, 2),
                }
                print(json.dumps(result), flush=True)
    sys.exit(failed.returncode)


if __name__ == "__main__":
    main()
