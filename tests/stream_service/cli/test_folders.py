import json

from tests.support.pictures import encode, flat
from tests.support.service import vlmstream


def test_watch_answers_each_image_in_name_order_and_names_a_bad_one(tmp_path):
    files = {"b.PNG": encode(flat(200)), "a 猫.png": encode(flat(10, 20, 30)), "d": encode(flat(40))}
    files |= {"c.jpg": b"damaged", "._a.png": b"a Mac's", "notes.txt": b"text"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "inner.png").mkdir()
    (tmp_path / "q.yaml").write_text("- {id: own, kind: detect, prompt: cat, min_score: 0.5}")
    flags = ["--caption", "--detect", "cat", "--min-score", "0.95", "--queries", tmp_path / "q.yaml"]
    run = vlmstream("watch", tmp_path, *flags, fake=True)
    found = {}
    for result in map(json.loads, run.stdout.splitlines()):
        value = result["value"] if result["kind"] == "caption" else len(result["value"])
        found.setdefault(result["query"], []).append((result["file"], value))
    assert found == {
        "caption": [("a 猫.png", "level 10"), ("b.PNG", "level 200"), ("d", "level 40")],
        "own": [("a 猫.png", 0), ("b.PNG", 1), ("d", 0)],
        "detect": [("a 猫.png", 0), ("b.PNG", 0), ("d", 0)],  # the box's score is 0.9
    }
    assert run.returncode == 2 and "error: c.jpg: these 7 bytes are not an image" in run.stderr


def test_a_folder_without_images_is_refused(in_process):
    run = in_process("watch", ".")
    assert run.returncode == 2 and "holds no images" in run.stderr
