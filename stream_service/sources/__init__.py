"""Reads frames from images, files, cameras and WebRTC peers."""
