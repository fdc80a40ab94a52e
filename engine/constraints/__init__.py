"""Limits on an answer's tokens: yes/no, choices, grammars, regions and stop strings."""
