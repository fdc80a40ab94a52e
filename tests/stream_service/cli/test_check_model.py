"""`check-model` agrees with a right forward pass, and notices a wrong one."""

from unittest.mock import patch

import pytest

from engine.loop.positions import planar_positions
from engine.models.qwen3_vl.prompts import QwenRegions
from tests.support.oracle import noise
from tests.support.pictures import encode
from tests.support.tiny_qwen import write_tiny_qwen


@pytest.fixture
def check(in_process, tmp_path):
    (tmp_path / "a.png").write_bytes(encode(noise(1, 60)[:35]))
    return lambda model, *flags: in_process(
        "check-model", "a.png", "--model", model, "--dtype", "float32", *flags
    )


def test_it_tells_a_right_qwen_from_one_with_rows_and_columns_swapped(check, tmp_path):
    def swapped(*arguments):
        positions, lag = planar_positions(*arguments)
        return positions[:, [0, 2, 1]], lag

    folder = write_tiny_qwen(tmp_path / "model")
    with patch("engine.bench.reference._MAX_OBJECTS", 1), patch.object(QwenRegions, "tokens_each", 4):
        right = check(folder)
        with patch("engine.loop.intake.planar_positions", swapped):
            wrong = check(folder)
    assert right.returncode == 0 and right.stdout.endswith("4 of 4 agree\n"), right
    assert wrong.returncode == 3 and "differs: a.png: yes_no: yes with" in wrong.stdout, wrong
    assert "but transformers' token" in wrong.stdout


def test_what_it_cannot_compare_is_refused(check, tiny_moondream, tiny_model):
    assert "use check-moondream" in check(tiny_moondream).stderr
    assert "own weights" in check(tiny_model, "--random-weights").stderr
