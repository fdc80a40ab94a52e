"""Policy for pictures: which of their patches a step encodes, and where the embeddings go."""

from engine.loop.capacity import Capacity
from engine.loop.embeddings import EmbeddingSlots
from engine.loop.reuse import PatchTracker, Selection
from engine.loop.sequence import Image, Prefix
from engine.loop.step import Encoding, Kept, Placement, Step
from engine.models.base import ModelShape


class PicturePlanner:
    def __init__(self, capacity: Capacity, shape: ModelShape) -> None:
        self.tracker = PatchTracker(capacity, shape.vision)
        self._embeddings = EmbeddingSlots(capacity)
        self._capacity = capacity
        self._shape = shape

    def take(self, step: Step, prefix: Prefix, end: int, budget: float) -> int:
        """A picture is encoded and prefilled in one step, so the segment stops before one that is not."""
        while prefix.images:
            image = prefix.images[0]
            fits = image.position + self._shape.image_tokens <= end
            slot = fits and (self._embeddings.find(image.key) or self._encode(step, prefix, image, budget))
            if not slot:
                return prefix.position if image.position < prefix.open_end else min(end, image.position)
            step.placements.append(Placement(slot, step.tokens + image.position - prefix.position))
            prefix.patches += len(image.tiles) * self._shape.vision.patches
            del prefix.images[0]
        return end

    def _encode(self, step: Step, prefix: Prefix, image: Image, budget: float) -> int | None:
        """The slot for its embeddings, or None if it has to wait."""
        tiles, whole = len(image.tiles), self._shape.vision.patches
        name = image.stream if self._capacity.reused_tiles else None
        is_being_updated = name and any(other.stream == name for other, _, _ in step.encodings)
        if is_being_updated or step.tiles + tiles > self._capacity.step_images:
            return None
        selections = [
            self.tracker.select((name[0], name[1] + number), tile) if name else None
            for number, tile in enumerate(image.tiles)
        ]
        patches = sum(len(selection.patches) if selection else whole for selection in selections)
        work = patches / whole + self._shape.prefill_work
        if step.tiles and step.work + work > budget:
            return None
        slot = self._embeddings.assign(image.key, len(step.encodings))
        step.encodings.append(Encoding(image, slot, list(map(self._keep, selections))))
        step.tiles += tiles
        step.work += work
        prefix.patches_encoded += patches
        return slot

    def _keep(self, selection: Selection | None) -> Kept | None:
        slot = selection and self.tracker.take(selection)
        return Kept(slot, selection.patches) if selection and slot else None
