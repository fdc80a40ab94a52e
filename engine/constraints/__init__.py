"""Limits on what an answer may say: yes/no, choices, grammars, regions and stop strings."""
