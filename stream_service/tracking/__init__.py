"""Boxes between detections, and the lines that they cross."""
