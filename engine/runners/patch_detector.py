"""OWL-ViT on a CPU, with the engine's encoder and its reuse of a stream's patches."""

import time

import numpy as np
import torch

from engine.devices.choose import c_kernels, torch_kernels
from engine.events import Box, Reuse
from engine.models.detection import OwlModel, Search
from engine.models.products import Products
from engine.request import Picture
from engine.vision.cost import ReuseCost
from engine.vision.exposure import corrected
from engine.vision.tiling import SquareTiling, resize
from engine.vision.tracker import PatchTracker

_REUSED_TILES = 16  # by default. Each takes 23 MB, once a stream uses it
_MOST_KEPT_SEARCHES = 128  # for one tile


class PatchDetector:
    """Encodes what has changed in a stream's picture. While nothing has, a search's boxes are given again."""

    def __init__(self, model: OwlModel, products: Products, reused_tiles: int | None) -> None:
        self._entries = _REUSED_TILES if reused_tiles is None else reused_tiles
        kernels = c_kernels(products) if products.library else torch_kernels(torch.device("cpu"), products)
        self._model, self._encoder = model, model.take_encoder(products, kernels, self._entries)
        shape = self._encoder.shape
        self.tiling = SquareTiling(shape.side * shape.patch)
        reuse = ("patch_reuse", "free_answers") if self._entries else ()
        self.shortcuts = ("fast_resize", *products.shortcuts, *reuse)
        self.tracker = PatchTracker(entries=self._entries, step_tiles=1, patch=shape.patch, merge=1)
        self._cost = ReuseCost()
        self._found: dict[int, dict[Search, list[Box]]] = {}  # by entry, for the features that are there now

    def find(self, picture: Picture, searches: list[Search]) -> tuple[list[list[Box]], Reuse]:
        """Returns the boxes for each search, the best first, and the work that they took."""
        side, shape = self.tiling.side, self._encoder.shape
        tile = resize(picture.pixels, side, side, exact=False)
        entry, chosen, exposure = 0, np.ones((shape.side, shape.side), np.bool_), None
        if picture.stream is not None and self._entries:
            pace = self._cost.pace(picture.moment, picture.live)
            if taken := self.tracker.take(self.tracker.select((picture.stream, 0), tile, pace=pace)):
                entry, (chosen, exposure, _) = taken[0].entry, taken[1]
        if encoded := int(np.count_nonzero(chosen)):
            started = time.perf_counter()
            self._encoder.encode(corrected(tile, exposure), chosen, entry)
            if encoded > shape.patches / 8:  # fewer take as long as reading the weights does
                self._cost.observe_device(encoded / shape.patches, time.perf_counter() - started)
        if encoded or len(self._found[entry]) > _MOST_KEPT_SEARCHES:
            self._found[entry] = {}
        found = self._found[entry]
        if new := [search for search in searches if search not in found]:
            found.update(zip(new, self._model.find_in(self._encoder.features(entry), tile, new), strict=True))
        return [found[search] for search in searches], Reuse(patches=shape.patches, patches_encoded=encoded)
