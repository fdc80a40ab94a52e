"""The format of the history's file. Times are microseconds since 1970, but trusted times are seconds."""

import sqlite3

FILE = "results.sqlite3"
SLOT_US = 300 * 10**6
PAGE_BYTES = 8192

_FORMAT_1 = """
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
_FORMAT_2 = """
-- Each wording has its own series. Rows before `worded_since` are from format 1, and may answer another.
CREATE TABLE worded (
    id INTEGER PRIMARY KEY, stream TEXT NOT NULL, query TEXT NOT NULL, is_crossings INTEGER NOT NULL,
    kind TEXT, prompt TEXT, open_since INTEGER, worded_since INTEGER NOT NULL DEFAULT 0
);
INSERT INTO worded
    SELECT own.id, own.stream, own.query, own.is_crossings, answers.kind, answers.prompt, own.open_since,
        ifnull((SELECT max(last) + 1 FROM slots WHERE series = own.id), 0)
    FROM series AS own LEFT JOIN series AS answers
        ON answers.stream = own.stream AND answers.query = own.query AND NOT answers.is_crossings;
DROP TABLE series;
ALTER TABLE worded RENAME TO series;
CREATE INDEX series_by_query ON series (stream, query);
"""
MIGRATIONS = [_FORMAT_1, _FORMAT_2]
FORMAT = len(MIGRATIONS)  # in `PRAGMA user_version`


def prepare(db: sqlite3.Connection) -> None:
    """Brings a file up to the present format. Raises OSError for a later format, which is left alone."""
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise OSError(f"it has format {version}, from a later vlmstream; this reads {FORMAT}")
    if not version:
        db.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL")
    for number in range(version + 1, FORMAT + 1):
        db.executescript(f"BEGIN; {MIGRATIONS[number - 1]} PRAGMA user_version = {number}; COMMIT")
