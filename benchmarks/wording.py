"""Measures how much a question's wording matters: `python -m benchmarks.wording FOOTAGE`.

It counts right answers with each question as the service words it, and with `--as-typed` also as it is typed.
Presence is asked about `more-photos` in each of `WORDINGS`. States, crops and choices are in
`wording_labels.json`, which is model-labelled: it has a mark for each picture, which is y, n, the number of a
choice, or a dash where the picture leaves the answer open.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import av
import numpy as np
from PIL import Image

from engine import Branch, Choice, Engine, EngineConfig, Request, YesNo
from engine.config import DEFAULT_MODEL
from stream_service.queries.answers import asked
from stream_service.queries.spec import Query

WORDINGS = [
    "Is there {a} in this image?",
    "Is there {a}?",
    "Can you see {a}?",
    "Is {a} visible?",
    "Any {many}?",
    "{name}",
    # These were chosen after `presence.py` was written.
    "Is there {a} present in the image?",
    "Does the image contain any {many}?",
    "Are there {many}?",
    "Does the image have {many}?",
    # It does not recognise this one, which shows what the instruction does alone.
    "Would I find {a} if I looked?",
]
PLURALS = {"person": "people", "knife": "knives", **{name: name for name in ("skis", "scissors", "broccoli")}}


def presence_cases(footage, every):
    """Yields (row, picture, query, right answer) for each wording of each question about the photos."""
    lines = list(map(json.loads, (footage / "more-photos/questions.jsonl").read_text().splitlines()))
    photos = list(dict.fromkeys(line["photo"] for line in lines))[::every]
    for line in (line for line in lines if line["photo"] in photos):
        a, name = re.fullmatch(r"Is there (an? (.*)) in this image\?", line["question"]).groups()
        many = PLURALS.get(name) or name + ("es" if name.endswith(("s", "ch")) else "s")
        for wording in WORDINGS:
            query = Query(kind="yes_no", prompt=wording.format(a=a, name=name, many=many))
            row = wording.format(a="a cat", name="cat", many="cats")
            yield row, f"more-photos/{line['photo']}", query, line["answer"]


def labelled_cases():
    labels = json.loads(Path(__file__).with_name("wording_labels.json").read_text())
    for line in labels["questions"]:
        choices = line.get("choices")
        kind = {"kind": "choice", "choices": choices} if choices else {"kind": "yes_no"}
        row = "Choices" if choices else f"States and attributes: {line['pictures']}"
        for picture, mark in zip(labels["pictures"][line["pictures"]], line["answers"], strict=True):
            if mark != "-":
                answer = choices[int(mark)] if choices else mark == "y"
                yield row, picture, Query(prompt=line["question"], **kind), answer


def pixels_of(footage, picture):
    """Reads `file`, `clip@second`, or either with `#left,top,right,bottom` in fractions."""
    file, second, crop = re.fullmatch(r"(.*?)(?:@(\d+))?(?:#(.*))?", picture).groups()
    if second:
        with av.open(footage / file) as clip:
            clip.seek(int(second) * av.time_base)
            image = next(f for f in clip.decode(video=0) if f.time >= int(second) - 1e-6).to_image()
    else:
        image = Image.open(footage / file).convert("RGB")
    if crop:
        edges = zip(crop.split(","), image.size * 2, strict=True)
        image = image.crop([int(float(edge) * side) for edge, side in edges])
    return np.array(image)


def answer_all(model, footage, keys, cache):
    """Returns the answer for each (model, picture, text, *choices). Each picture is one request."""
    kept = map(json.loads, cache.read_text().splitlines()) if cache and cache.exists() else ()
    answers, missing = {tuple(key): answer for key, answer in kept}, defaultdict(list)
    for key in sorted(keys - answers.keys()):
        missing[key[1]].append(key)
    engine = Engine(EngineConfig(model=model)) if missing else None
    for picture, own in missing.items():
        branches = [Branch(key[2], constraint=Choice(key[3:]) if key[3:] else YesNo()) for key in own]
        results = engine.generate(Request([pixels_of(footage, picture)], branches))
        for key, result in zip(own, results, strict=True):
            answers[key] = result.text if key[3:] else result.probability >= 0.5
        if cache:
            with cache.open("a") as file:
                file.writelines(json.dumps([key, answers[key]]) + "\n" for key in own)
    return answers


def main(given):
    cases = [*presence_cases(given.footage, given.every), *labelled_cases()]
    forms = {"As typed": lambda query: query.prompt} if given.as_typed else {}
    forms["As asked"] = asked

    def key(picture, query, form):
        return given.model, picture, form(query), *(query.choices or ())

    keys = {key(picture, query, form) for _, picture, query, _ in cases for form in forms.values()}
    answers, rows = answer_all(given.model, given.footage, keys, given.cache), defaultdict(list)
    for row, picture, query, right in cases:
        rows[row].append([answers[key(picture, query, form)] == right for form in forms.values()])
    print(f"| Wording | Questions | {' | '.join(forms)} |\n|---|---|{'---|' * len(forms)}")
    for row, marks in rows.items():
        print(f"| {row} | {len(marks)} | {' | '.join(f'{share:.1%}' for share in np.mean(marks, 0))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--every", type=int, default=1, help="take every Nth photo for presence (1)")
    parser.add_argument("--as-typed", action="store_true", help="also ask each question as it is typed")
    parser.add_argument("--cache", type=Path, help="a file that keeps the answers, to go on after a break")
    main(parser.parse_args())
