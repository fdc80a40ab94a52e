"""The history of answers: an SQLite file of its own, which shares nothing with the alerts."""
