"""The data folder: the SQLite database, its migrations, alerts' pictures, and retention."""
