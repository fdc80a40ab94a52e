"""Latency soak tests: cameras on a fixed schedule, and a verdict on what came back."""
