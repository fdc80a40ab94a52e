"""The small operations between matrix products, one kernel each. `fused.py` has their shapes and twins."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from engine.kernels.fused import Norm

SWIGLU_TILE = 1024


class TritonOps:
    def add_norm(self, hidden: Tensor, update: Tensor | None, norm: Norm) -> tuple[Tensor, Tensor]:
        tokens, width = hidden.shape
        total, normed = hidden if update is None else torch.empty_like(hidden), torch.empty_like(hidden)
        add_norm[(tokens,)](
            hidden,
            hidden if update is None else update,
            norm.weight,
            norm.weight if norm.bias is None else norm.bias,
            total,
            normed,
            norm.epsilon,
            WIDTH=width,
            TILE=triton.next_power_of_2(width),
            ADDS=update is not None,
            CENTRES=norm.bias is not None,
        )
        return total, normed

    def swiglu(self, gate_up: Tensor) -> Tensor:
        tokens, inner = len(gate_up), gate_up.shape[1] // 2
        output = gate_up.new_empty(tokens, inner)
        swiglu[tokens, triton.cdiv(inner, SWIGLU_TILE)](gate_up, output, INNER=inner, TILE=SWIGLU_TILE)
        return output

    def norm_heads(self, qkv: Tensor, norm: Norm) -> None:
        tokens, all_heads, head_dim = qkv.shape
        norm_heads[(tokens,)](
            qkv,
            norm.weight,
            norm.epsilon,
            ALL_HEADS=all_heads,
            HEADS=len(norm.weight),
            HEAD_DIM=head_dim,
            HEAD_TILE=triton.next_power_of_2(len(norm.weight)),
            DIM_TILE=triton.next_power_of_2(head_dim),
        )

    def rotate_and_store(self, qkv: Tensor, rotary: Tensor, pool: Tensor, pages: Tensor) -> Tensor:
        tokens, all_heads, head_dim = qkv.shape
        heads = all_heads - pool.shape[1]
        queries = qkv.new_empty(tokens, heads, head_dim)
        rotate_and_store[(tokens,)](
            qkv,
            rotary,
            pages,
            queries,
            pool,
            HEADS=heads,
            KV_HEADS=pool.shape[1] // 2,
            HEAD_DIM=head_dim,
            TURNED=rotary.shape[2],
            HEAD_TILE=triton.next_power_of_2(all_heads),
            DIM_TILE=triton.next_power_of_2(head_dim),
        )
        return queries


@triton.jit  # type: ignore[untyped-decorator]
def add_norm(
    hidden: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    total: tl.tensor,
    normed: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    ADDS: tl.constexpr,
    CENTRES: tl.constexpr,
) -> None:
    columns = tl.arange(0, TILE)
    real = columns < WIDTH
    cells = tl.program_id(0) * WIDTH + columns
    x = tl.load(hidden + cells, mask=real, other=0.0).to(tl.float32)
    if ADDS:  # the norm is of the sum as it is stored, rounded
        rounded = (x + tl.load(update + cells, mask=real, other=0.0).to(tl.float32)).to(
            total.dtype.element_ty
        )
        tl.store(total + cells, rounded, mask=real)
        x = rounded.to(tl.float32)
    if CENTRES:
        x = tl.where(real, x - tl.sum(x, 0) / WIDTH, 0.0)
    y = x * tl.rsqrt(tl.sum(x * x, 0) / WIDTH + epsilon) * tl.load(weight + columns, mask=real).to(tl.float32)
    if CENTRES:
        y += tl.load(bias + columns, mask=real).to(tl.float32)
    tl.store(normed + cells, y.to(normed.dtype.element_ty), mask=real)


@triton.jit  # type: ignore[untyped-decorator]
def swiglu(gate_up: tl.tensor, output: tl.tensor, INNER: tl.constexpr, TILE: tl.constexpr) -> None:
    token = tl.program_id(0)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    real = columns < INNER
    gate = tl.load(gate_up + token * 2 * INNER + columns, mask=real, other=0.0).to(tl.float32)
    up = tl.load(gate_up + token * 2 * INNER + INNER + columns, mask=real, other=0.0).to(tl.float32)
    result = gate / (1 + tl.exp(-gate)) * up
    tl.store(output + token * INNER + columns, result.to(output.dtype.element_ty), mask=real)


@triton.jit  # type: ignore[untyped-decorator]
def norm_heads(
    qkv: tl.tensor,
    weight: tl.tensor,
    epsilon: tl.tensor,
    ALL_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    HEAD_TILE: tl.constexpr,
    DIM_TILE: tl.constexpr,
) -> None:
    heads = tl.arange(0, HEAD_TILE)[:, None]
    dims = tl.arange(0, DIM_TILE)[None, :]
    real = (heads < HEADS) & (dims < HEAD_DIM)
    cells = qkv + (tl.program_id(0) * ALL_HEADS + heads) * HEAD_DIM + dims
    x = tl.load(cells, mask=real, other=0.0).to(tl.float32)
    scale = tl.load(weight + heads * HEAD_DIM + dims, mask=real, other=0.0).to(tl.float32)
    y = x * tl.rsqrt(tl.sum(x * x, 1) / HEAD_DIM + epsilon)[:, None] * scale
    tl.store(cells, y.to(qkv.dtype.element_ty), mask=real)


# `pages` is aligned only in steps of an even size, and a second variant would be compiled while serving.
@triton.jit(do_not_specialize_on_alignment=["pages"])  # type: ignore[untyped-decorator]
def rotate_and_store(
    qkv: tl.tensor,
    rotary: tl.tensor,
    pages: tl.tensor,
    queries: tl.tensor,
    pool: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    TURNED: tl.constexpr,
    HEAD_TILE: tl.constexpr,
    DIM_TILE: tl.constexpr,
) -> None:
    """One program takes all of a token's heads."""
    token = tl.program_id(0)
    heads = tl.arange(0, HEAD_TILE)[:, None]
    dims = tl.arange(0, DIM_TILE)[None, :]
    real = (heads < HEADS + 2 * KV_HEADS) & (dims < HEAD_DIM)
    turns = (heads < HEADS + KV_HEADS) & (dims < TURNED)
    own_heads = qkv + (token * (HEADS + 2 * KV_HEADS) + heads) * HEAD_DIM
    x = tl.load(own_heads + dims, mask=real, other=0.0)
    partner = tl.load(own_heads + (dims + TURNED // 2) % TURNED, mask=turns, other=0.0).to(tl.float32)
    cos = tl.load(rotary + token * 2 * TURNED + dims, mask=dims < TURNED, other=0.0).to(tl.float32)
    signed_sin = tl.load(rotary + (token * 2 + 1) * TURNED + dims, mask=dims < TURNED, other=0.0).to(
        tl.float32
    )
    x = tl.where(turns, (x.to(tl.float32) * cos + partner * signed_sin).to(x.dtype), x)
    tl.store(queries + (token * HEADS + heads) * HEAD_DIM + dims, x, mask=real & (heads < HEADS))
    page = tl.load(pages + token)
    tl.store(pool + (page * 2 * KV_HEADS + heads - HEADS) * HEAD_DIM + dims, x, mask=real & (heads >= HEADS))
