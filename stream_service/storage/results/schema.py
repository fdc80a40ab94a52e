"""The format of the history's file. Times are microseconds since 1970, but trusted times are seconds."""

from stream_service.storage.migrations import Schema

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
-- One row: when the service last wrote. The trusted clock is kept in `vlmstream.sqlite3` alone.
CREATE TABLE last_write (time INTEGER NOT NULL);
INSERT INTO last_write SELECT running_at FROM clock;
DROP TABLE clock;
-- A series holds 0 answers, 1 crossings or 2 visits. A visit's row has the time of its end.
ALTER TABLE series RENAME COLUMN is_crossings TO content;
"""
SCHEMA = Schema(
    f"the history of answers in {FILE}",
    [_FORMAT_1, _FORMAT_2],
    json_columns={"changes.value", "slots.totals"},
    recovered_name="results-recovered",
    on_create=f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL",
    # With a write-ahead log, a commit waits for no disk, and a power cut loses only the last few.
    on_connect="PRAGMA busy_timeout = 1000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL",
    after_recovery=f"""
        DELETE FROM slots WHERE series NOT IN (SELECT id FROM series);
        DELETE FROM changes WHERE NOT EXISTS (
            SELECT 1 FROM slots WHERE slots.series = changes.series AND start = time - time % {SLOT_US}
        )""",
)
