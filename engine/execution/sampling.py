"""Chooses tokens on the device. Nothing here reads a value on the host."""

import torch
from torch import Tensor


def apply_masks(logits: Tensor, masks: Tensor, bit_values: Tensor) -> Tensor:
    """Returns the logits with -inf for each forbidden token.

    logits: [samples, vocab]; masks: uint8 [samples, mask_bytes]; bit_values: uint8 1, 2, 4 ... 128
    """
    forbidden = (masks[:, :, None] & bit_values).flatten(1)[:, : logits.shape[1]] == 0
    return logits.masked_fill(forbidden, -torch.inf)


def draw(logits: Tensor, temperature: Tensor, top_p: Tensor, uniform: Tensor) -> Tensor:
    """Draws tokens: float32 [samples, vocab], and [samples] each -> [samples]. Temperature 0 is greedy.

    The random numbers come from the host, one generator for each sequence, so that a seed gives
    the same answer whatever else is in the batch.
    """
    ranked, order = logits.sort(dim=1, descending=True, stable=True)
    probabilities = ((ranked - ranked[:, :1]) / temperature.clamp(min=1e-6)[:, None]).softmax(1)
    cumulative = probabilities.cumsum(1)
    in_nucleus = (cumulative - probabilities < top_p[:, None]) & (probabilities > 0)
    threshold = uniform * (probabilities * in_nucleus).sum(1)
    rank = torch.minimum((cumulative <= threshold[:, None]).sum(1), in_nucleus.sum(1) - 1)
    rank = rank.clamp(min=0) * (temperature > 0)
    return order.gather(1, rank[:, None])[:, 0]
