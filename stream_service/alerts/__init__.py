"""Alert rules, and one file for each way of telling someone."""
