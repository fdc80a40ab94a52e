"""Decides which query or call gets which model next."""
