"""Queries, which are standing questions: how users write them, and how they are put to a model."""
