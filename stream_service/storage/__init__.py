"""The data folder: two SQLite files with a module for each table, alerts' files, and retention."""
