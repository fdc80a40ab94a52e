"""Hosts an Engine in a child process, where no other Python thread can delay its tick."""
