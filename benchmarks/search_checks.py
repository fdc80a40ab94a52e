"""Measures how well `vlmstream find` finds: `python -m benchmarks.search_checks FOOTAGE`.

It looks for each visitor of the visitors' clip and for things that are not there, and then for each of COCO's
names in `more-photos`. The visitors' times and descriptions are model-labelled. A photo counts for a name
only if `questions.jsonl` has that pair.
"""

import argparse
import asyncio
import json
import re
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from stream_service.recordings.finder import Finder
from stream_service.recordings.index import Index
from stream_service.search.embedder import CUT_OFF, Embedder, scores
from stream_service.settings.model import Settings
from stream_service.sources.images import read_image
from stream_service.tasks import first_to_end

VISITORS = {
    "a woman with long blonde hair, in a long grey cardigan": (6, 20),
    "a man in a black jacket": (23, 45),
    "a woman with long blonde hair, in black": (50, 70),
    "a man in a black T-shirt": (74, 87),
    "a woman with black hair, in a grey sweater": (92, 120),
    "a man in a grey shirt and jeans": (123, 136),
}
ABSENT = {
    "Absent things": "a dog, a cat, a red car, a bicycle, a fire, an elephant, a cardboard box, "
    "a pizza, a horse, a wheelchair",
    "Absent people": "a child, a man in a red shirt, a woman in a yellow dress, a police officer, a crowd of "
    "people, a delivery driver with a parcel, a person lying on the floor, a man with an umbrella, a person "
    "wearing a helmet, a man on a ladder",
}


async def check_clip(embedder, clip, index, settings):
    async def find(text):
        finder = Finder(embedder, await embedder.loaded(), await embedder.embed_text(text), index, settings)
        spans, _ = await finder.search(clip, lambda _: None)
        return sorted(spans, key=lambda span: -span.score)

    for text, (start, end) in VISITORS.items():
        spans = await find(text)
        verdict = "first" if spans and start <= spans[0].best <= end else "NOT FIRST"
        shown = ", ".join(f"{span.start:.0f}-{span.end:.0f} s ({span.score:.3f})" for span in spans)
        print(f"{verdict}: {text}: {shown}")
    for title, texts in ABSENT.items():
        found = {text: await find(text) for text in texts.split(", ")}
        wrong = [f"{text} ({spans[0].score:.3f})" for text, spans in found.items() if spans]
        print(f"{title} with a span: {len(wrong)} of {len(found)}", *wrong, sep="; ")


async def check_photos(embedder, folder, settings):
    lines = list(map(json.loads, (folder / "questions.jsonl").read_text().splitlines()))
    pairs = [
        (line["photo"], re.fullmatch(r"Is there (.*) in this image\?", line["question"])[1]) for line in lines
    ]
    photos, names = (set(column) for column in zip(*pairs, strict=True))
    images = {photo: await embedder.embed_image(read_image(folder / photo, settings)) for photo in photos}
    texts = {name: await embedder.embed_text(name) for name in names}
    scored = scores(np.array([images[photo] @ texts[name] for photo, name in pairs]), await embedder.loaded())
    is_there = np.array([line["answer"] for line in lines])
    print(f"{len(names)} names in {len(photos)} photos: {is_there.sum()} present, {(~is_there).sum()} absent")
    for cut_off in (CUT_OFF / 10, CUT_OFF, CUT_OFF * 10):
        found = scored >= cut_off
        print(f"At {cut_off:g}: precision {is_there[found].mean():.2f}, recall {found[is_there].mean():.2f}")


async def main(footage):
    settings = Settings()
    embedder = Embedder(settings)

    async def check():
        with tempfile.TemporaryDirectory() as folder, closing(Index(Path(folder))) as index:
            await check_clip(embedder, footage / "clips/one-by-one-person-detection.mp4", index, settings)
        await check_photos(embedder, footage / "more-photos", settings)

    await first_to_end(embedder.run(), check())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    asyncio.run(main(parser.parse_args().footage))
