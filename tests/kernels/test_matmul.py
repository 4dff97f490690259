import os
import subprocess
import sys

import llvmlite.binding as llvm
import pytest
import torch
from llvmlite import ir

from modules.kernels import reference
from modules.kernels.cpu.instructions import INSTRUCTION_SETS, best_for
from modules.kernels.cpu.linear import CpuMatmul
from modules.kernels.cpu.quantize import quantize_weight
from modules.kernels.cpu.tile import Operands, TileWriter
from modules.kernels.gguf_types import GGUF_TYPES
from modules.kernels.projection import Projection
from modules.kernels.quantized import PLANE_WIDTHS, pack
from tests.support.files import GPTQ_SAMPLES, ROOT
from tests.support.kernels import multiplied
from tests.support.torch_models import load, logits_of, reference_of, relative_error

# What quantizing the activations to 8 bits costs one matmul.
ACTIVATION_ERROR = 0.01


def random_weight(inputs, outputs, bits, group, shuffled=False):
    torch.manual_seed(0)
    groups = -(-inputs // group)
    codes = torch.randint(1 << bits, (inputs, outputs), dtype=torch.uint8)
    scales, zeros = (torch.rand(groups, outputs) / 100).half(), torch.randint(1 << bits, (groups, outputs))
    group_of = (torch.randperm(inputs) if shuffled else torch.arange(inputs)) // group
    return pack(codes, scales, zeros, group_of, bits), ((codes - zeros[group_of]) * scales.float()[group_of]).T


@pytest.mark.parametrize("bits", PLANE_WIDTHS)
@pytest.mark.parametrize(
    ("inputs", "outputs", "group", "shuffled"),
    [(256, 64, 128, False), (256, 96, 32, True), (320, 33, 128, True), (100, 7, 48, False), (64, 32, 16, False)],
)
def test_both_kernels_multiply_by_the_weight_that_was_packed(bits, inputs, outputs, group, shuffled):
    quantized, dense = random_weight(inputs, outputs, bits, group, shuffled)
    assert torch.equal(reference.dequantize(quantized), dense)
    for rows in (1, 2, 4, 11):
        x = torch.randn(rows, inputs)
        assert relative_error(reference.quantized_matmul(x, quantized), x @ dense.T) < 1e-5
        assert relative_error(CpuMatmul(quantized)(x), x @ dense.T) < ACTIVATION_ERROR * 1.5


def test_a_row_comes_out_the_same_in_any_company():
    matmul, x = CpuMatmul(random_weight(256, 64, 4, 64)[0]), torch.randn(11, 256)
    alone = torch.cat([matmul(row[None]) for row in x])
    for rows in range(2, 12):
        assert torch.equal(matmul(x[:rows]), alone[:rows])


def test_weights_that_read_their_inputs_alike_are_multiplied_as_one():
    def weight(outputs=64, bits=4, group=32, shuffled=False):
        return random_weight(128, outputs, bits, group, shuffled)[0]

    wide, x = weight(), torch.randn(5, 128)
    for other, runs in ((weight(outputs=7), 1), (weight(group=64), 2), (weight(bits=3), 2), (weight(shuffled=True), 2)):
        for weights in ((wide, other), (other, wide)):
            projection = Projection([[each] for each in weights])
            assert len(projection.runs) == runs
            assert all(
                map(torch.equal, multiplied(x, projection), (CpuMatmul(each)(x) for each in weights), strict=False)
            )


@pytest.mark.parametrize("bits", [4, 5, 6, 8])
def test_the_largest_codes_and_activations_do_not_overflow(bits):
    top = (1 << bits) - 1
    codes = torch.full((64, 32), top, dtype=torch.uint8)
    quantized = pack(codes, torch.ones(1, 32), torch.zeros(1, 32), torch.zeros(64), bits)
    x = torch.tensor([[1.0], [-1.0]]).expand(2, 64)
    assert torch.allclose(CpuMatmul(quantized)(x), x[:, :32] * 64 * top)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_no_number_is_not_rounded_away(bad):
    x = torch.ones(1, 64)
    x[0, 5] = bad
    assert not CpuMatmul(random_weight(64, 32, 4, 32)[0])(x).isfinite().any()


def test_each_bit_costs_its_share_of_memory():
    sizes = {bits: random_weight(256, 64, bits, 128)[0].codes.nbytes for bits in PLANE_WIDTHS}
    assert sizes == {bits: 256 * 64 * bits // 8 for bits in PLANE_WIDTHS}


@pytest.mark.skipif("x86" not in llvm.get_default_triple(), reason="names x86 features")
@pytest.mark.parametrize(
    ("features", "test"),
    [
        ("+f16c,+avx2,+fma", "256-96-32-True or overflow or test_gguf_types"),
        ("+f16c,+avx", "256-96-32-True-3 or test_gguf_types"),
        ("+sse2", "test_a_quantized_model_gives_its_makers_logits"),
    ],
    ids=["avx2", "portable", "torch"],
)
@pytest.mark.soak
def test_an_older_processor_gives_the_same_answers(features, test):
    if "+avx2" in features and best_for(llvm.get_host_cpu_features().flatten()).feature != "avx512vnni":
        pytest.skip("this processor's own kernels are AVX2 at best")
    environment = os.environ | {"NUMBA_CPU_FEATURES": features, "NUMBA_CPU_NAME": "x86-64"}
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/kernels", "-k", test], cwd=ROOT, env=environment, check=True
    )


def test_a_quantized_model_gives_its_makers_logits():
    ids, expected = reference_of("4bit-128g")
    assert relative_error(logits_of(load(GPTQ_SAMPLES / "4bit-128g")[1], ids), expected) < 0.04


@pytest.mark.parametrize("isa", INSTRUCTION_SETS, ids=lambda isa: isa.feature)
def test_every_instruction_set_compiles_to_its_dot_product_and_lookup(isa):
    triple, features, *instructions = {
        "avx512vnni": ("x86_64-unknown-linux-gnu", "+avx512vnni,+avx512bw", "vpdpbusd", "vpshufb"),
        "avx2": ("x86_64-unknown-linux-gnu", "+avx2", "vpmaddubsw", "vpshufb"),
        "dotprod": ("aarch64-unknown-linux-gnu", "+dotprod", "sdot", "tbl"),
    }[isa.feature]
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(Operands._fields))
    function = ir.Function(module, signature, "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    TileWriter(builder, isa, 4, GGUF_TYPES["IQ4_XS"].encoding, 4, Operands(*function.args)).write()
    builder.ret_void()

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this build of LLVM has no {triple}")
    compiled = llvm.parse_assembly(str(module))
    compiled.verify()
    assembly = machine.emit_assembly(compiled)
    assert all(instruction in assembly for instruction in instructions)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_half_weights_give_the_float32_matmul(dtype, rows):
    weight, x = torch.randn(9001, 130).to(dtype), torch.randn(rows, 130)
    assert relative_error(CpuMatmul(weight)(x), x @ weight.float().T) < 1e-5


def test_quantizing_spends_its_precision_on_the_inputs_that_matter():
    torch.manual_seed(0)
    weight, importance = torch.randn(70, 200), torch.ones(200)
    importance[::32] = 1000
    even, weighted = (
        reference.dequantize(quantize_weight(weight, costs, 4)) for costs in (torch.ones(200), importance)
    )
    assert relative_error(even, weight) < 0.09
    assert relative_error(weighted[:, ::32], weight[:, ::32]) < relative_error(even[:, ::32], weight[:, ::32]) / 3


@pytest.mark.parametrize("value", [0.0, 0.25, -3.0])
def test_quantizing_keeps_a_constant_weight(value):
    weight = torch.full((32, 64), value)
    assert torch.allclose(
        reference.dequantize(quantize_weight(weight, torch.ones(64), 4)), weight, rtol=0.01, atol=1e-5
    )


def test_the_number_of_threads_holds_once_numba_has_started():
    script = "from modules.kernels.cpu.jit import *; match_torch_threads(); print(torch.get_num_threads())"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)) == 1
