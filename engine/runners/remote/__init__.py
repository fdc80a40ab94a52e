"""Asks a model on an OpenAI-compatible server. Nothing here imports torch."""
