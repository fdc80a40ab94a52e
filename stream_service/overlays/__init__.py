"""Results drawn over frames, and written to a file."""
