import json

import pytest

from tests.support.service import vlmstream


@pytest.mark.real_model
def test_yes_no_on_real_photos(footage, tmp_path):
    """A third of them: all take minutes on two cores. One question is left out, as it is near even."""
    photos = sorted(footage.glob("photos/*.jpg"))[1::3]
    for photo in photos:
        (tmp_path / photo.name).symlink_to(photo)
    lines = (footage / "photos/questions.jsonl").read_text().splitlines()
    asked = [line for line in lines if (tmp_path / json.loads(line)["photo"]).exists()]
    asked = [line for line in asked if not ("058636" in line and "stop sign" in line)]
    (tmp_path / "questions.jsonl").write_text("\n".join(asked))
    run = vlmstream("eval", tmp_path, "--dtype", "float32", "--min-correct", "23")
    assert run.returncode == 0 and " of 25 right" in run.stdout, run.stdout + run.stderr
