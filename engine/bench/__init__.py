"""Measures the engine's speed beside transformers'. It needs none of the service's libraries."""
