"""Runs any image-text model of transformers through its own `generate`."""
