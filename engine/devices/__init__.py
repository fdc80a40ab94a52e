"""Streams, events and graphs: all that the loop knows of the hardware."""
