"""Frames of a 10 fps camera whose signatures a test chooses."""

import asyncio

import numpy as np

from stream_service.sources.frame import Frame, LocalImage
from stream_service.sources.signature import Signature
from tests.support.pictures import flat

USUAL = "."


class StagedImage(LocalImage):
    """Its scene is `USUAL`, or a digit: the place where something stands. Its level is that plus one."""

    def __init__(self, scene):
        self.level, self.signatures = 0 if scene == USUAL else int(scene) + 1, 0
        super().__init__(lambda: flat(self.level))

    def signature(self, view, meter):
        self.signatures += 1
        places = 20 * (np.arange(1, 11) == self.level).astype(np.float32)
        (made := asyncio.get_running_loop().create_future()).set_result(Signature(places, places, 1.5))
        return made


def staged(index, scene, **options):
    return Frame(index=index, image=StagedImage(scene), received=index / 10, **options)
