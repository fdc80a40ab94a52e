"""The pipelined loop. docs/architecture.md lists its invariants."""
