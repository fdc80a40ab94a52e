"""The `vlmstream` command."""
