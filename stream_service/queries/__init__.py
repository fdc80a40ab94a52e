"""StandingQuery questions: how users write them, and what the engine makes of them."""
