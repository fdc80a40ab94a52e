"""Embeddings of pictures and texts from the search model, behind the same calls as `Engine`."""

import hashlib
import logging
import time
from dataclasses import replace
from functools import cached_property

import torch
from safetensors import SafetensorError
from torch import Tensor

from engine.config import EngineConfig, LoadError, Progress, SearchConfig, SearchInfo
from engine.devices.arithmetic import choose_products
from engine.devices.choose import c_kernels, choose_device, choose_dtype, torch_kernels, unused_gpu
from engine.events import Cause, Event, Result, Timing, Usage
from engine.models.files import OnProgress, find_model, weight_files
from engine.models.products import Products
from engine.models.siglip import ImageTower, TextTower, read_settings
from engine.models.weights import CheckpointWeights
from engine.request import Branch, Picture, Pixels, Request
from engine.vision.tiling import SquareTiling, resize

log = logging.getLogger(__name__)


class SearchRunner:
    """Embeds a request's `Picture`, or without one each branch's prompt. Raises LoadError if it cannot start.

    Each tower is loaded when it is first needed, since a search of what is indexed needs only the text's.
    """

    def __init__(self, config: SearchConfig, on_progress: OnProgress = lambda _: None) -> None:
        self._config, self._device = config, choose_device(config.device).torch_device
        self._dtype = _text_dtype(config, self._device)
        try:
            self._folder = find_model(
                config.model, with_weights=True, check=read_settings, report=on_progress
            )
            on_progress(Progress("loading"))
            self._settings = read_settings(self._folder)
            weights = CheckpointWeights(weight_files(self._folder), torch.device("cpu"), torch.float32)
            scale, bias = weights.take("logit_scale", 1).exp().item(), weights.take("logit_bias", 1).item()
            # Any training changes the towers' last layers.
            ends = ("vision_model.head.mlp.fc2.weight", "text_model.head.weight")
            sample = b"".join(weights.take_rows(name, [0]).numpy().tobytes() for name in ends)
        except (LoadError, OSError, ValueError, SafetensorError) as error:
            raise LoadError(f"cannot load the search model {config.model!r}: {error}") from error
        self.info = SearchInfo(
            model=config.model,
            device=str(self._device),
            dtype=str(self._dtype).removeprefix("torch."),
            tiling=SquareTiling(self._settings.vision.image_size),
            fingerprint=hashlib.sha256(sample).hexdigest()[:16],
            scale=scale,
            bias=bias,
            fallbacks=tuple(filter(None, [unused_gpu(config.device)])),
        )
        self.fault: str | None = None
        self.usage = Usage()  # of the last tick
        self._jobs: dict[tuple[str, int], tuple[list[Pixels], Branch]] = {}  # by request and branch
        self._events: list[Event] = []
        self._threads = torch.get_num_threads()

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._events)

    @property
    def credits(self) -> int:
        return 0 if self._jobs else 1

    def submit(self, request: Request) -> None:
        """Queues a request. Bad input comes back as results with `finish="error"`."""
        # Copies, since a request's shared memory is reused as soon as one branch has ended.
        pictures = [part.pixels.copy() for part in request.prefix if isinstance(part, Picture)]
        for index, branch in enumerate(request.branches):
            self._jobs[request.id, index] = pictures, branch

    def cancel(self, request: str, branch: int | None = None) -> None:
        for job in [job for job in self._jobs if job[0] == request and branch in (None, job[1])]:
            del self._jobs[job]
            self._events.append(Result(request=request, branch=job[1], finish="cancelled"))

    def forget(self, stream: str) -> None:
        """Does nothing, since nothing is kept of a stream."""

    def share_cores(self, is_shared: bool) -> None:
        """Runs on half of torch's threads while other work fills the cores."""
        torch.set_num_threads(max(self._threads // 2, 1) if is_shared else self._threads)

    def tick(self) -> list[Event]:
        """Answers the oldest branch."""
        events, self._events, self.usage = self._events, [], Usage()
        if job := next(iter(self._jobs), None):
            ended = Result(request=job[0], branch=job[1], finish="error")
            try:
                with torch.inference_mode():
                    events.append(self._answer(ended, *self._jobs.pop(job)))
            except ValueError as error:
                events.append(replace(ended, error=str(error), cause=Cause.REQUEST))
            except (LoadError, OSError, SafetensorError) as error:
                why = f"cannot load the search model {self._config.model!r}: {error}"
                events.append(replace(ended, error=why, cause=Cause.MODEL))
            except Exception as error:
                log.exception("the search model failed")
                self.fault = f"the search model failed: {type(error).__name__}: {error}"
                events.append(replace(ended, error=self.fault, cause=Cause.ENGINE))
        return events

    def _answer(self, ended: Result, pictures: list[Pixels], branch: Branch) -> Result:
        self.info.check_pictures(len(pictures))
        self.info.check_branch(branch)
        _ = self._image_tower if pictures else self._text_tower  # loading it is no part of the answer's time
        started, worked, side = time.perf_counter(), time.process_time(), self._settings.vision.image_size
        vector: Tensor
        if pictures:
            vector = self._image_tower(resize(pictures[0], side, side, exact=False))
        else:
            vector = self._text_tower(branch.prompt)
        embedding = torch.nn.functional.normalize(vector.float(), dim=0).cpu().numpy()
        ms = (time.perf_counter() - started) * 1e3
        # The time that it waited for a core on a crowded machine was not its own.
        device_ms = min(ms, (time.process_time() - worked) * 1e3) if self._device.type == "cpu" else ms
        self.usage = Usage(rows=1, pictures=len(pictures), seconds=device_ms / 1e3)
        timing = Timing(prefill_ms=ms, device_ms=device_ms)
        return replace(ended, finish="stop", embedding=embedding, timing=timing)

    @cached_property
    def _image_tower(self) -> ImageTower:
        config = EngineConfig(dtype=self.info.dtype if self._config.exact else self._config.dtype)
        products = choose_products(config, self._device, log.warning, may_round=True)
        kernels = c_kernels(products) if products.library else torch_kernels(self._device, products)
        return ImageTower(self._settings, self._weights(products.dtype), products, kernels)

    @cached_property
    def _text_tower(self) -> TextTower:
        return TextTower(self._folder, self._settings, self._weights(self._dtype), Products(self._dtype))

    def _weights(self, dtype: torch.dtype) -> CheckpointWeights:
        return CheckpointWeights(weight_files(self._folder), self._device, dtype)


def _text_dtype(config: SearchConfig, device: torch.device) -> torch.dtype:
    """Goes by a processor's instructions and not by a timing, so that every start gives the same scores."""
    if config.dtype != "auto" or device.type != "cpu":
        return choose_dtype(config.dtype, device)
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() and not config.exact else torch.float32
