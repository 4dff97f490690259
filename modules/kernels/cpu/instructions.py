"""The only part of the quantized matmul that depends on the processor: a dot product of bytes, and a table lookup."""

from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir

from ..quantized import Encoding
from .jit import cgutils

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32 = ir.HalfType(), ir.FloatType()
CACHE_LINE_BYTES = 64

# (builder, sums, codes, activations) -> sums. Codes are unsigned bytes; activations are signed.
Dot = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]
# (builder, table, codes) -> bytes. The table's 16 bytes are repeated to the codes' length.
Lookup = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def constant(kind: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first_lane = constant(ir.VectorType(I32, lanes), 0)
    return builder.shuffle_vector(builder.insert_element(empty, value, I32(0)), empty, first_lane)


def fold_lanes(builder: ir.IRBuilder, vector: ir.Value, join: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    """In one fixed order, so that a row's result does not depend on its tile."""
    while half := vector.type.count // 2:
        halves = (ir.Constant(ir.VectorType(I32, half), list(range(start, start + half))) for start in (0, half))
        vector = join(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
    return builder.extract_element(vector, I32(0))


def prefetch(builder: ir.IRBuilder, address: ir.Value, size: int) -> None:
    for offset in range(0, size, CACHE_LINE_BYTES):
        line = builder.gep(builder.bitcast(address, I8.as_pointer()), [I64(offset)])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))


@dataclass(frozen=True)
class InstructionSet:
    """`dot` adds four products to each of `lanes` sums, and `finish` makes the sums 32-bit."""

    feature: str
    lanes: int
    # How many vectors of sums fit in registers beside the operands.
    accumulators: int
    dot: Dot
    lookup: Lookup
    # Larger codes are multiplied in two digits.
    largest_code: int = 255
    sum_type: ir.IntType = I32
    finish: Callable[[ir.IRBuilder, ir.Value], ir.Value] = lambda builder, sums: sums
    # How far ahead weights are fetched. Older processors have room for fewer requests to memory.
    prefetch_bytes: int = 2048

    def starts_sums_at_offset(self, encoding: Encoding, bits: int) -> bool:
        """Whether a 16-bit sum that starts at a fixed zero's share ends in range. On the way it may wrap around."""
        largest, zero = max(encoding.table, default=(1 << bits) - 1), encoding.zero or 0
        fits = largest <= self.largest_code and self.dots_per_sum(max(zero, largest - zero)) >= encoding.subgroup // 4
        return self.sum_type == I16 and zero > 0 and fits

    def dots_per_sum(self, largest_code: int) -> int:
        """How often `dot` may add to a sum before it could overflow."""
        products: int = 4 * self.sum_type.width // 32
        return int(2 ** (self.sum_type.width - 1) // (products * 127 * largest_code))


def _shuffle(name: str) -> Lookup:
    return lambda builder, table, codes: call(builder, name, codes.type, table, codes)


def _vnni(builder: ir.IRBuilder, sums: ir.Value, codes: ir.Value, x: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, codes, x)


def _avx2(builder: ir.IRBuilder, sums: ir.Value, codes: ir.Value, x: ir.Value) -> ir.Value:
    total = builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.ub.sw", sums.type, codes, x))
    # An empty instruction, which keeps LLVM from putting the additions off until the products overflow the registers.
    return builder.asm(ir.FunctionType(total.type, [total.type]), "", "=x,0", [total], side_effect=True)


def _avx2_finish(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), sums, constant(sums.type, 1))


def _arm(builder: ir.IRBuilder, sums: ir.Value, codes: ir.Value, x: ir.Value) -> ir.Value:
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, codes, x)


def _portable(builder: ir.IRBuilder, sums: ir.Value, codes: ir.Value, x: ir.Value) -> ir.Value:
    lanes = sums.type.count
    wide = ir.VectorType(I32, 4 * lanes)
    products = builder.mul(builder.zext(codes, wide), builder.sext(x, wide))
    for first in range(4):
        every_fourth = ir.Constant(sums.type, list(range(first, 4 * lanes, 4)))
        sums = builder.add(sums, builder.shuffle_vector(products, products, every_fourth))
    return sums


def _portable_lookup(builder: ir.IRBuilder, table: ir.Value, codes: ir.Value) -> ir.Value:
    values = codes
    for lane in map(I32, range(codes.type.count)):
        value = builder.extract_element(table, builder.extract_element(codes, lane))
        values = builder.insert_element(values, value, lane)
    return values


# Best first.
INSTRUCTION_SETS = (
    InstructionSet("avx512vnni", lanes=16, accumulators=16, dot=_vnni, lookup=_shuffle("llvm.x86.avx512.pshuf.b.512")),
    InstructionSet(
        "avx2",
        lanes=8,
        accumulators=12,
        dot=_avx2,
        lookup=_shuffle("llvm.x86.avx2.pshuf.b"),
        largest_code=127,
        sum_type=I16,
        finish=_avx2_finish,
        prefetch_bytes=1024,
    ),
    InstructionSet(
        "dotprod", lanes=4, accumulators=16, dot=_arm, lookup=_shuffle("llvm.aarch64.neon.tbl1.v16i8"), largest_code=127
    ),
)
PORTABLE = InstructionSet("portable", lanes=4, accumulators=8, dot=_portable, lookup=_portable_lookup)


def best_for(features: str) -> InstructionSet:
    """`features` is LLVM's list, such as "+avx2,-avx512f"."""
    return next((found for found in INSTRUCTION_SETS if f"+{found.feature}" in features.split(",")), PORTABLE)
