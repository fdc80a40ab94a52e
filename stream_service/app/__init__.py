"""Wiring at start-up, the backend interface that the API uses, and metrics."""
