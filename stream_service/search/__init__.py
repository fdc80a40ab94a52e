"""Search by meaning: the search model, and the index of alerts and remembered moments."""
