"""The picture planner, against a model of the device's entries in which each patch says whose it is."""

import random
from dataclasses import replace

import numpy as np
import pytest

from engine.loop.capacity import Capacity
from engine.loop.picture_planner import PicturePlanner
from engine.loop.sequence import ImageSpan, Prefix
from engine.loop.step import Step
from engine.models.base import VisionShape
from engine.request import Grid
from tests.support.oracle import noise
from tests.support.toy import SHAPE

TILED = replace(
    SHAPE, tile=32, merged_tiles=4, vision=VisionShape(layers=1, width=1, heads=1, patch=8, side=4)
)
TILES = {"a": 1, "b": 1, "c": 2, "d": 3}  # by stream


def planner_with(entries):
    capacity = Capacity(rows=1, pages=1, step_images=4, step_tokens=9, kept_images=4, reused_tiles=entries)
    return PicturePlanner(capacity, TILED)


def plan(planner, stream, tiles, *, live=False):
    """Returns what is kept of each tile, and the patches that the result would count."""
    prefix = Prefix(
        tokens=(0, 0), images=[ImageSpan(0, np.stack(tiles), Grid(1, 2), stream=(stream, 0), live=live)]
    )
    planner.detect_unchanged(prefix)
    step = Step()
    assert planner.take(step, prefix, 2, 99) == 2
    return step.encodings[0].kept, prefix.patches_encoded


def test_a_tile_whose_state_a_sibling_has_just_evicted_is_encoded_whole():
    planner, tiles = planner_with(3), [noise(0), noise(1)]
    plan(planner, "a", tiles)
    plan(planner, "b", [noise(2)])
    for _ in range(30):  # once the others are idle, it takes the entry of a's first tile
        plan(planner, "c", [noise(3)])
    assert [bool(planner.tracker.find(("a", number))) for number in range(2)] == [False, True]
    kept, patches = plan(planner, "a", tiles)  # the first takes the second's entry, and the second b's
    assert [len(tile.patches) for tile in kept] == [16, 16] and patches == 32


@pytest.mark.parametrize("seed", range(12))
def test_an_entry_never_holds_another_tiles_patches(seed):
    rng = random.Random(seed)
    planner, owners = planner_with(rng.randint(3, 5)), {}
    scenes = {name: [noise(rng.randrange(999)) for _ in range(tiles)] for name, tiles in TILES.items()}
    partial = 0
    for _ in range(25):  # bursts, so that the other streams go idle
        streams = rng.sample("abcd", rng.choice([1, 1, 2]))
        if rng.random() < 0.2:
            planner.tracker.forget(rng.choice("abcd"))
        for stream in rng.choices(streams, k=rng.choice([1, 2, 45])):
            rng.choice(scenes[stream])[:8, :8] = rng.randrange(256)
            kept, patches = plan(planner, stream, scenes[stream])
            assert patches == sum(len(tile.patches) if tile else 16 for tile in kept)
            for number, tile in enumerate(kept):
                if tile:
                    owners.setdefault(tile.entry, np.full(16, "", object))[tile.patches] = f"{stream}{number}"
                    partial += len(tile.patches) < 16
            for number, tile in enumerate(kept):
                assert not tile or set(owners[tile.entry]) == {f"{stream}{number}"}
    assert partial


def test_reuse_steps_aside_for_live_pictures_while_it_costs_the_host_more_than_it_saves():
    planner, tiles = planner_with(2), [noise(0)]
    plan(planner, "a", tiles)
    planner.cost.observe_host(1, 1.0)
    planner.cost.observe_device(1, 1e-9)
    assert plan(planner, "a", tiles, live=True) == ([None], 16)
    assert plan(planner, "a", tiles)[1] == 0  # a recording's answers must not depend on a clock
    assert 0 < sum(plan(planner, "a", tiles, live=True)[1] == 0 for _ in range(600)) <= 3
    planner.cost.observe_device(1, 100.0)
    assert plan(planner, "a", tiles, live=True)[1] == 0
