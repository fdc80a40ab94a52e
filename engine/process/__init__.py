"""Hosts a model in a child process, where no other Python thread can delay its tick."""
