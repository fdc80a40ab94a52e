"""Model families over shared layers, and their loading."""
