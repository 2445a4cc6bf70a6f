"""The types of GGUF tensors that the benchmark writes, filled with random weights."""

import math
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from harness.checkpoint import BLOCK_BYTES, random_block


@dataclass(frozen=True)
class TensorType:
    number: int
    block_weights: int
    block_bytes: int
    scale: float = 0  # The fp16 number of each quantized block, which keeps weights below 2^-5.
    scale_at: int = 0

    def bytes_for(self, sizes: list[int]) -> int:
        if sizes[-1] % self.block_weights:
            raise RuntimeError(f"rows of {sizes[-1]} make no whole blocks of {self.block_weights}")
        return math.prod(sizes) // self.block_weights * self.block_bytes

    def contents(self, sizes: list[int]) -> Iterator[bytes]:
        size = self.bytes_for(sizes)
        for offset in range(0, size, len(self._pattern)):
            yield self._pattern[: size - offset]

    @cached_property
    def _pattern(self) -> bytes:
        if self is F32:
            return struct.pack("<f", 1) * 1024
        if self is BF16:
            return random_block()
        blocks = BLOCK_BYTES // self.block_bytes
        pattern = bytearray(random.Random(0).randbytes(blocks * self.block_bytes))
        if self is Q8_0:
            pattern = pattern.replace(b"\x80", b"\x00")  # Quantizers never write -128.
        for i, byte in enumerate(struct.pack("<e", self.scale)):
            pattern[self.scale_at + i :: self.block_bytes] = bytes([byte]) * blocks
        return bytes(pattern)


F32 = TensorType(0, 1, 4)  # For the scales of norms, which are ones.
BF16 = TensorType(30, 1, 2)
Q8_0 = TensorType(8, 32, 34, 2**-12)
Q4_0 = TensorType(2, 32, 18, 2**-8)
Q6_K = TensorType(14, 256, 210, 2**-17, scale_at=208)


@dataclass(frozen=True)
class FileType:
    number: int
    matrices: TensorType
    head: TensorType

    def type_of(self, sizes: list[int], is_head: bool) -> TensorType:
        if len(sizes) == 1:
            return F32
        if not is_head:
            return self.matrices
        return self.head if sizes[-1] % self.head.block_weights == 0 else Q8_0


# The mixtures are llama-quantize's.
FILE_TYPES = {
    "bf16": FileType(32, BF16, BF16),
    "q8_0": FileType(7, Q8_0, Q8_0),
    "q4_0": FileType(2, Q4_0, Q6_K),
}
