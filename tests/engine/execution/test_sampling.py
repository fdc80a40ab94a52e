import pytest
import torch

from engine.constraints.masks import mask_of
from engine.execution.sampling import apply_masks, draw

PROBABILITIES = torch.tensor([0.1, 0.5, 0.0, 0.15, 0.25])


def shares(temperature, top_p, draws=1000):
    """Evenly spaced uniform numbers give each token's share with no noise."""
    uniform = (torch.arange(draws) + 0.5) / draws
    settings = torch.full((draws,), temperature), torch.full((draws,), top_p)
    tokens = draw(PROBABILITIES.log().expand(draws, -1), *settings, uniform)
    return (tokens.bincount(minlength=5) / draws).tolist()


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1.0, 1.0, PROBABILITIES.tolist()),
        (0.5, 1.0, (PROBABILITIES**2 / (PROBABILITIES**2).sum()).tolist()),
        (1.0, 0.7, [0, 2 / 3, 0, 0, 1 / 3]),
        (1.0, 1e-9, [0, 1, 0, 0, 0]),
        (0.0, 1.0, [0, 1, 0, 0, 0]),
        (1e-30, 1.0, [0, 1, 0, 0, 0]),
        (1e30, 1.0, [0.25, 0.25, 0, 0.25, 0.25]),
    ],
)
def test_draws_follow_temperature_and_top_p(temperature, top_p, expected):
    assert shares(temperature, top_p) == pytest.approx(expected, abs=2e-3)


def test_no_draw_gives_a_forbidden_token():
    generator = torch.Generator().manual_seed(0)
    allowed = [3, 8, 20]
    masks = torch.from_numpy(mask_of(allowed, 21)).expand(500, -1)
    bits = torch.tensor([1 << bit for bit in range(8)], dtype=torch.uint8)
    logits = apply_masks(torch.randn(500, 21, generator=generator), masks, bits)
    uniform = torch.rand(500, generator=generator)
    uniform[:100], uniform[100:200] = 1.0, 0.0  # float32 rounds a number just under 1 up to it
    assert set(draw(logits, torch.ones(500), torch.ones(500), uniform).tolist()) == set(allowed)
