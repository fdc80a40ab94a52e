"""Streams: their state, their senders and listeners, and their previews."""
