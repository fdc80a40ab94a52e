"""The Moondream family. This file imports nothing, so that `tiling` loads without torch."""
