"""How one head's key or value for one token is stored: 16-bit floats, or bytes followed by their scale."""

import torch

# The cache is handed out in pages of this many tokens.
PAGE_TOKENS = 32
SCALE_BYTES = 4


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def to_stored(rows: torch.Tensor, bits: int) -> torch.Tensor:
    if bits == 16:
        return rows.half() if rows.dtype == torch.float32 else rows
    scale = (rows.abs().amax(dim=-1, keepdim=True).float() / 127).clamp(min=1e-30).contiguous()
    return torch.cat(
        [(rows / scale).round().to(torch.int8), scale.flatten().view(torch.int8).view(*rows.shape[:-1], -1)], dim=-1
    )


def from_stored(rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if rows.dtype != torch.int8:
        return rows.to(dtype)
    return rows[..., :-SCALE_BYTES].to(dtype) * rows[..., -SCALE_BYTES:].contiguous().view(torch.float32).to(dtype)
