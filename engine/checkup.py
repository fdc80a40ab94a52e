"""What the engine would run on, found without loading a model's weights."""

from dataclasses import replace
from pathlib import Path

import torch
from huggingface_hub import constants, snapshot_download

from engine.config import EngineConfig, LoadError
from engine.devices.choose import choose_device, choose_dtype, choose_kernels
from engine.engine import Engine
from engine.models.files import PINNED


def check_device(name: str) -> str:
    """Raises LoadError, as do the others."""
    device = choose_device(name).torch_device
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return f"{device}: {torch.cuda.get_device_name(device)}, {free / 2**30:.1f} GiB free"
    if device.type != "cpu":
        return f"{device}: torch {torch.__version__}"
    why = "it sees no GPU" if torch.version.cuda else "it is built without CUDA"
    aside = "" if torch.cuda.is_available() else f"; {why}"
    return f"cpu: {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}{aside}"


def check_dtype(device: str, name: str) -> str:
    return str(choose_dtype(name, choose_device(device).torch_device)).removeprefix("torch.")


def check_kernels(name: str, config: EngineConfig | None = None) -> str:
    """Starts the engine with random weights of the model's shapes, and says where its ladder ended."""
    config = replace(config or EngineConfig(), device=name, random_weights=True)
    device = choose_device(name).torch_device
    if device.type == "cpu" and len(choose_kernels(device, eager=config.eager)) == 1:
        return "torch"
    info = Engine(config).info
    found = f"{info.kernels}, {'in' if info.graphs else 'without'} graphs"
    return "\n        ".join([found, *info.fallbacks])


def check_weights(name: str) -> str:
    """It asks no network."""
    folder = Path(name).expanduser()
    if is_folder := folder.is_dir():
        size = _weight_bytes(folder)
    else:
        try:
            found = snapshot_download(
                name, revision=PINNED.get(name), allow_patterns=["config.json"], local_files_only=True
            )
            size = _weight_bytes(Path(found))
        except OSError:
            size = 0
        except ValueError:
            raise LoadError(f"{name} is neither a folder nor a name on the hub") from None
    if size:
        return f"{name}: {size / 1e6:,.1f} MB in {'that folder' if is_folder else constants.HF_HUB_CACHE}"
    if is_folder:
        raise LoadError(f"{name} holds no .safetensors file")
    return f"{name}: not in {constants.HF_HUB_CACHE}, so it is downloaded on first use"


def _weight_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))
