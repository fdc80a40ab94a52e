"""Streams, and which of their frames the engine sees. Others come in through `hub.py` alone."""
