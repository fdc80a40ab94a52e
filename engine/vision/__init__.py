"""Decides what of a stream's picture must be computed again. Free of torch."""
