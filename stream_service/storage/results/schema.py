"""The format of the history's file. Times are microseconds since 1970, but trusted times are seconds."""

import sqlite3

FILE = "results.sqlite3"
FORMAT = 1  # in `PRAGMA user_version`
SLOT_US = 300 * 10**6
PAGE_BYTES = 8192

_TABLES = """
-- One query's answers, or its line's crossings. `open_since` is its last row's time, unless that is a gap.
CREATE TABLE series (
    id INTEGER PRIMARY KEY, stream TEXT NOT NULL, query TEXT NOT NULL, is_crossings INTEGER NOT NULL,
    kind TEXT, prompt TEXT, open_since INTEGER,
    UNIQUE (stream, query, is_crossings)
);
-- Each row holds until the next of its series. `value` is JSON, and `mark` is 'gap', 'skipped' or null.
CREATE TABLE changes (
    series INTEGER, time INTEGER, pts REAL, value TEXT, probability REAL, count INTEGER, mark TEXT,
    PRIMARY KEY (series, time)
) WITHOUT ROWID;
-- The sums of five minutes' changes, which a chart reads in their place. Minutes without a change have none.
-- `totals` is JSON: for each state, its microseconds between `first` and `last`, and how often it began.
CREATE TABLE slots (
    series INTEGER, start INTEGER, trusted_time REAL NOT NULL, row_bytes INTEGER NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL, state TEXT NOT NULL, totals TEXT NOT NULL,
    PRIMARY KEY (series, start)
) WITHOUT ROWID;
-- One row. `running_at` is when the service last wrote, and so where the gap after a kill begins.
CREATE TABLE clock (trusted_time REAL NOT NULL, doubted_s REAL NOT NULL, running_at INTEGER NOT NULL);
INSERT INTO clock VALUES (strftime('%s', 'now'), 0, 0);
"""


def prepare(db: sqlite3.Connection) -> None:
    """Gives a new file its tables, all or none. Raises OSError for a later format, which is left alone."""
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise OSError(f"it has format {version}, from a later vlmstream; this reads {FORMAT}")
    if not version:
        db.executescript(
            f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;"
            f"BEGIN; {_TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"
        )
