"""What the engine would run on, found without loading a model."""

from pathlib import Path

import torch
from huggingface_hub import constants, snapshot_download

from engine.config import LoadError
from engine.devices.choose import choose_device, choose_dtype, choose_ops
from engine.kernels.fused import TorchOps
from engine.models.files import PINNED


def check_device(name: str) -> str:
    """Raises LoadError, as do the others."""
    device = choose_device(name).torch_device
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return f"{device}: {torch.cuda.get_device_name(device)}, {free / 2**30:.1f} GiB free"
    why = "it sees no GPU" if torch.version.cuda else "it is built without CUDA"
    aside = "" if torch.cuda.is_available() else f"; {why}"
    return f"cpu: {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}{aside}"


def check_dtype(device: str, name: str) -> str:
    return str(choose_dtype(name, choose_device(device).torch_device)).removeprefix("torch.")


def check_kernels(name: str) -> str:
    device = choose_device(name).torch_device
    if device.type != "cuda":
        return "torch"
    values = torch.randn(4, 128, device=device)  # [tokens, 2 * inner]
    try:
        torch.testing.assert_close(choose_ops(device).swiglu(values), TorchOps().swiglu(values))
    except Exception as error:  # Triton needs a C compiler and a fitting driver, and says so in many ways
        raise LoadError(f"Triton cannot run a kernel: {error}") from error
    return "triton: one was compiled, and agrees with torch"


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
