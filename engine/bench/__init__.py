"""The engine's speed beside transformers'. Needs none of the service's libraries."""
