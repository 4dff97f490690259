"""The users' cases, from real configurations, through `--plan --json`."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modules.catalog.describe import describe
from modules.catalog.footprint import Footprint, footprint_from_config, footprint_of
from modules.catalog.memory import container_room, free_memory, visible_gpus, within_limits
from modules.catalog.planner import plan_for, with_longest_context
from modules.config.command_line import parse_flags
from modules.contracts.plan import MemoryOptions, is_gpu
from modules.main import main
from tests.support.files import GPTQ_SAMPLES, shared
from tests.support.torch_models import copy_sample

GIB = 1 << 30


@pytest.fixture
def plan(tmp_path, capsys):
    def planned(sample, flags, as_json=True):
        for file in shared("samples/configs").glob(f"{sample}.*.json"):
            (tmp_path / sample).mkdir(exist_ok=True)
            shutil.copyfile(file, tmp_path / sample / file.name.removeprefix(f"{sample}."))
        fixed = ["--user-data-dir", str(tmp_path), "--model", str(tmp_path / sample), "--plan", "--cpu-memory", "32"]
        main([*fixed, *flags.split(), *["--json"] * as_json])
        return json.loads(capsys.readouterr().out) if as_json else capsys.readouterr().out

    return planned


def test_13b_gptq_is_split_on_8_gb_and_a_lower_slider_puts_more_on_the_gpu(plan):
    full, short = (plan("llama-13b-gptq", f"--gpu-memory 8 --max-prompt-tokens {limit}") for limit in (2048, 512))
    assert full["fits"] and full["layers"].keys() == {"cuda:0", "cpu"} and sum(full["layers"].values()) == 40
    assert 7.7 * GIB < sum(full["bytes"]["cuda:0"].values()) <= 8 * GIB
    assert 25 < full["layers"]["cuda:0"] < short["layers"]["cuda:0"]


def test_13b_gptq_is_whole_on_10_gb(plan):
    result = plan("llama-13b-gptq", "--gpu-memory 10 --max-prompt-tokens 2048")
    assert (result["fits"], result["layers"], result["context_tokens"]) == (True, {"cuda:0": 40}, 2048)
    assert result["bytes"]["cuda:0"]["weights"] == pytest.approx(7.3e9, rel=0.02)
    assert result["bytes"]["cuda:0"]["cache"] == 2048 * 40 * 2 * 5120 * 2


@pytest.mark.parametrize("precision", ["--quantize 4", "--load-in-4bit"])
def test_codellama_34b_at_4_bits_on_two_gpus_gets_its_whole_context(plan, precision):
    result = plan("codellama-34b", f"--gpu-memory 24 24GiB {precision} --max-prompt-tokens 16384")
    assert result["fits"] and "cpu" not in result["layers"] and result["context_tokens"] == 16384
    assert sum(device["cache"] for device in result["bytes"].values()) == 16384 * 48 * 2 * 1024 * 2


def test_precision_is_never_lowered_unasked(plan):
    result = plan("codellama-34b", "--gpu-memory 24 24")
    assert result["layers"].keys() == {"cuda:0", "cuda:1", "cpu"} and "--quantize 4" in result["advice"]
    assert sum(device["weights"] for device in result["bytes"].values()) == pytest.approx(67.5e9, rel=0.01)


def test_mixtral_on_a_3_gb_gpu_is_refused_with_advice_or_goes_to_the_disk(plan):
    flags = "--gpu-memory 3000MiB --cpu-memory 16"
    refused, allowed = (plan("mixtral-8x7b-gptq", flags + more) for more in ("", " --disk"))
    assert not refused["fits"] and "--disk" in refused["advice"]
    assert allowed["fits"] and allowed["layers"]["disk"] > 0 and sum(allowed["bytes"]["cpu"].values()) < 16 * GIB
    assert sum(device["weights"] for device in allowed["bytes"].values()) == pytest.approx(23.8e9, rel=0.02)


def test_sliding_layers_are_priced_at_their_window_and_room_to_rewind(plan):
    result = plan("gemma-3-27b", "--gpu-memory 24 --quantize 4 --ctx-size 32768")
    assert (result["fits"], result["layers"]) == (True, {"cuda:0": 62})
    assert result["bytes"]["cuda:0"]["cache"] == (10 * 32768 + 52 * (2 * 1024 + 2048)) * 2 * 16 * 128 * 2

    short = plan("gemma-3-27b", "--gpu-memory 24 --quantize 4 --ctx-size 2000")
    assert short["bytes"]["cuda:0"]["cache"] == 62 * 2000 * 2 * 16 * 128 * 2


def test_a_small_gpu_takes_all_attention_and_leaves_experts_on_the_cpu(tmp_path):
    shutil.copyfile(shared("samples/configs") / "mixtral-8x7b-gptq.config.json", tmp_path / "config.json")
    model = footprint_from_config(tmp_path, "as-saved")

    def planned(gigabytes, **options):
        return plan_for(model, MemoryOptions(**options), {"cuda:0": gigabytes * GIB, "cpu": 64 * GIB})

    small, larger = planned(8), planned(16)
    assert 32 > small.cpu_experts > larger.cpu_experts > 0
    for gigabytes, result in ((8, small), (16, larger)):
        assert result.fits and result.is_split and result.layers == {"cuda:0": 32}
        assert result.usage["cpu"].weights == sum(model.expert_bytes[: result.cpu_experts])
        assert result.usage["cpu"].weights + result.usage["cuda:0"].weights == model.weight_bytes
        assert 0 <= gigabytes * GIB - result.usage["cuda:0"].total < model.expert_bytes[0]
        assert with_longest_context(result, model, MemoryOptions()).cpu_experts == result.cpu_experts
    assert not planned(40).is_split
    by_hand = planned(8, gpu_layers=5)
    assert (by_hand.layers, by_hand.cpu_experts) == ({"cuda:0": 5, "cpu": 27}, 0)


def test_overrides_work_together(plan):
    flags = "--auto-devices --gpu-memory 24 --pre_layer 10 --ctx-size 3000 --cache-type 8"
    result = plan("qwen2.5-7b", flags)
    assert (result["layers"], result["context_tokens"]) == ({"cuda:0": 10, "cpu": 18}, 3000)
    assert result["bytes"]["cuda:0"]["cache"] == pytest.approx(3000 * 10 * 2 * 512, rel=0.07)
    assert plan("qwen2.5-7b", flags + " --cpu")["layers"] == {"cpu": 28}


def test_spare_memory_buys_a_longer_context(plan):
    small, large = (plan("qwen2.5-7b", f"--gpu-memory {size} --max-prompt-tokens 1024") for size in (16, 24))
    assert 1536 < small["context_tokens"] < large["context_tokens"] and small["layers"] == {"cuda:0": 28}


def test_the_advice_is_a_limit_that_works(plan):
    text = plan("gemma-2-9b", "--gpu-memory 20", as_json=False)
    assert "GPU 1" in text and "run on the processor" in text
    limit = text.partition("prompt size to ")[2].partition(";")[0].replace(",", "").rstrip(".\n")
    assert plan("gemma-2-9b", f"--gpu-memory 20 --max-prompt-tokens {limit}")["layers"] == {"cuda:0": 42}


@pytest.mark.parametrize(
    ("sample", "gigabytes"),
    [
        ("gemma-3-27b", 54),
        ("llama-3.1-70b", 141),
        ("llama2-70b-gptq-3bit", 27),
        ("qwen2.5-72b-awq", 42),
        ("gemma-2-9b", 18.5),
    ],
)
def test_sizes_from_a_config_alone_are_those_that_the_name_implies(plan, sample, gigabytes):
    weights = sum(device["weights"] for device in plan(sample, "--cpu")["bytes"].values())
    assert weights == pytest.approx(gigabytes * 1e9, rel=0.1)


@pytest.mark.parametrize("sample", ["3bit-128g", "mixtral-4bit-actorder"])
def test_headers_and_the_config_alone_agree(sample):
    measured, supposed = (
        footprint_of(describe(GPTQ_SAMPLES / sample), "as-saved"),
        footprint_from_config(GPTQ_SAMPLES / sample, "as-saved"),
    )
    assert measured.block_bytes == pytest.approx(supposed.block_bytes, rel=0.08)
    assert measured.cached_values == supposed.cached_values


SIZES = st.integers(0, 40 * GIB)


@given(
    gpus=st.lists(SIZES, max_size=3),
    main_memory=SIZES,
    options=st.builds(
        MemoryOptions, st.integers(64, 40_000), gpu_layers=st.none() | st.integers(0, 50), disk=st.booleans()
    ),
)
def test_a_plan_places_every_block_once_and_stays_within_what_is_free(gpus, main_memory, options):
    model = Footprint((GIB // 4,) * 32, GIB // 2, (2048,) * 32, 4096, 14336, 32768, "gptq", True)
    free = {f"cuda:{index}": size for index, size in enumerate(gpus)} | {"cpu": main_memory, "disk": 100 * GIB}
    plan = plan_for(model, options, free)
    longest = with_longest_context(plan, model, options)

    assert sum(usage.weights for usage in plan.usage.values()) == 8.5 * GIB and len(plan.blocks) == 32
    assert all(longest.usage[gpu].total <= free[gpu] for gpu in filter(is_gpu, plan.usage))
    assert longest.fits == plan.fits and plan.context_tokens <= longest.context_tokens <= 32768
    assert sum(map(is_gpu, plan.blocks)) <= (32 if options.gpu_layers is None else options.gpu_layers)
    assert options.disk or "disk" not in plan.blocks
    if len(gpus) == 1:
        shorter = plan_for(model, replace(options, reserve_tokens=options.reserve_tokens // 2), free)
        assert shorter.layers.get("cuda:0", 0) >= plan.layers.get("cuda:0", 0)


def test_sizes_on_the_command_line():
    flags = parse_flags(["--gpu-memory", "7", "7GiB", "2000MiB", "1.5GB"])
    assert flags.gpu_memory == [7 * GIB, 7 * GIB, 2000 << 20, 1_500_000_000]


def test_a_cap_cannot_add_memory_or_gpus_to_a_real_load():
    free = within_limits(
        {"cuda:0": 4 * GIB, "cpu": GIB, "disk": 0}, MemoryOptions(gpu_bytes=(8 * GIB, GIB), cpu_bytes=9 * GIB)
    )
    assert free == {"cuda:0": 4 * GIB, "cpu": GIB, "disk": 0}


def test_gpus_are_numbered_as_cuda_will_see_them():
    report = "0, GPU-aa, 100\n1, GPU-bb, 200\n"
    assert visible_gpus(report, None) == {"cuda:0": 100 << 20, "cuda:1": 200 << 20}
    assert visible_gpus(report, "1") == visible_gpus(report, "GPU-bb") == {"cuda:0": 200 << 20}
    assert visible_gpus(report, "") == visible_gpus(report, "-1") == {}
    assert visible_gpus("0, GPU-aa, [N/A]\n1, GPU-bb, 0\n", None) == {"cuda:0": None, "cuda:1": 0}


@pytest.mark.parametrize(
    ("options", "gibs"),
    [
        (MemoryOptions(), {"cuda:0": 6, "cpu": 2}),
        (MemoryOptions(gpu_bytes=(GIB,)), {"cuda:0": 1, "cpu": 7}),
        (MemoryOptions(gpu_layers=0), {"cpu": 8}),
    ],
)
def test_a_gpu_with_unified_memory_shares_main_memory(options, gibs, tmp_path, monkeypatch):
    monkeypatch.setattr("modules.catalog.memory._gpus", lambda: {"cuda:0": None})
    monkeypatch.setattr("modules.catalog.memory.has_own_llama_server", lambda: True)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=8 * GIB))
    monkeypatch.setattr("modules.catalog.memory.container_room", lambda _: [])
    free = within_limits(free_memory(tmp_path, "gguf", options), options)
    assert {device: size / GIB for device, size in free.items() if device != "disk"} == gibs


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/a/b", "a", {"memory.max": "1000", "memory.current": "700", "memory.stat": "inactive_file 50"}),
        (
            "4:memory:/docker/x",
            "memory",
            {"memory.limit_in_bytes": "1000", "memory.usage_in_bytes": "700", "memory.stat": "total_active_file 50"},
        ),
    ],
)
def test_a_containers_limit_counts_and_its_file_cache_does_not(membership, folder, files, tmp_path):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{folder}/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(container_room(tmp_path)) == [350]


def test_sizes_that_a_config_leaves_out_come_from_the_headers(tmp_path):
    model = footprint_of(
        describe(copy_sample("4bit-128g", tmp_path / "m", hidden_size=None, num_hidden_layers=None)), "as-saved"
    )
    assert model == footprint_of(describe(GPTQ_SAMPLES / "4bit-128g"), "as-saved")
