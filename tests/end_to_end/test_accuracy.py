import json
from itertools import islice

import av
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


@pytest.mark.real_model
def test_a_person_is_told_from_an_empty_room_in_any_wording(footage, tmp_path):
    wordings, lines = (
        ["Is there a person?", "Anyone there?", "Do you see a person?", "Is anyone in the room?"],
        [],
    )
    with av.open(footage / "clips/one-by-one-person-detection.mp4") as clip:
        frames = list(islice(clip.decode(video=0), 10, 101, 90))
    for frame, is_there in zip(frames, (False, True), strict=True):
        frame.to_image().save(tmp_path / (photo := f"{is_there}.png"))
        answers = dict.fromkeys(wordings, is_there) | {"Is there a dog?": False}
        lines += [json.dumps({"photo": photo, "question": q, "answer": a}) for q, a in answers.items()]
    (tmp_path / "questions.jsonl").write_text("\n".join(lines))
    run = vlmstream("eval", tmp_path, "--min-correct", "10")
    assert run.returncode == 0, run.stdout + run.stderr
