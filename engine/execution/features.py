"""A picture's features, for `Branch.features`: its image tokens, averaged on their grid to a few cells."""

from functools import cache

import torch
from torch import Tensor

from engine.request import Grid

MOST_SIDE = 8  # in cells


def cell_count(tokens: Grid) -> int:
    return min(tokens.rows, MOST_SIDE) * min(tokens.columns, MOST_SIDE)


def pool_features(embeddings: Tensor, tokens: Grid, cells: Tensor) -> None:
    """Averages a picture's embeddings into `cells`: [rows * columns, width] -> [cell_count, width]"""
    if max(tokens) > MOST_SIDE:
        down, across = (_averages(length, embeddings.device) for length in tokens)
        by_row = down @ embeddings.float().reshape(tokens.rows, -1)  # [cells down, columns * width]
        embeddings = (across @ by_row.unflatten(1, (tokens.columns, -1))).flatten(0, 1)
    cells.copy_(embeddings)


@cache
def _averages(length: int, device: torch.device) -> Tensor:
    """Returns adaptive average pooling as a matrix, [cells, length]. MPS's operator takes few sizes."""
    count = min(length, MOST_SIDE)
    cell, token = torch.arange(count, device=device)[:, None], torch.arange(length, device=device)
    overlaps = (token * count < (cell + 1) * length) & ((token + 1) * count > cell * length)
    return overlaps / overlaps.sum(1, keepdim=True)
