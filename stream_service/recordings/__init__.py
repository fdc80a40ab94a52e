"""Scanning recordings, for `find` and `summarize`."""
