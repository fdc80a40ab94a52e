"""Settings: flags over variables over a file."""
