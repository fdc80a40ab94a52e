"""Reads and cuts pictures, and decides what of them must be computed again. It imports no torch."""
