"""The tick and its policy: which requests are admitted, and what goes into each step."""
