"""The Qwen3-VL family. This file imports nothing, so that `tiling` loads without torch."""
