"""The service around the engine: frames, streams and people. Every module here is internal."""
