"""Alerts' clips: keeping a stream's recent video, and making an MP4 of the part around an alert."""
