"""The formats of `vlmstream.sqlite3`. A new table takes a step here, and a module of its own."""

from stream_service.storage.migrations import Schema

FILE = "vlmstream.sqlite3"
_MIGRATIONS = [
    """
    CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE streams (id TEXT PRIMARY KEY, written TEXT NOT NULL);
    CREATE TABLE alerts (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        stream TEXT NOT NULL, query TEXT NOT NULL, time REAL NOT NULL, started TEXT NOT NULL, ended TEXT,
        words TEXT NOT NULL, muted INTEGER NOT NULL, picture_bytes INTEGER NOT NULL
    );
    CREATE INDEX alerts_by_rule ON alerts (stream, query, muted, time);
    CREATE INDEX alerts_by_time ON alerts (time, number);
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, alert TEXT NOT NULL,
        time REAL NOT NULL, event TEXT NOT NULL
    );
    CREATE INDEX outbox_by_alert ON outbox (alert);
    """,
    """
    -- When it started by the `TrustedClock`, which retention and cooldowns go by.
    ALTER TABLE alerts ADD COLUMN trusted_time REAL NOT NULL DEFAULT 0;
    UPDATE alerts SET trusted_time = time;
    -- When its stream was not live, as JSON; and while it is open, when that last was live.
    ALTER TABLE alerts ADD COLUMN gaps TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE alerts ADD COLUMN last_live TEXT;
    CREATE INDEX open_alerts ON alerts (stream) WHERE ended IS NULL;
    CREATE TABLE clock (trusted_time REAL NOT NULL, doubted_s REAL NOT NULL);
    -- Each stream that has alerts, also after its removal.
    CREATE TABLE alert_streams (id TEXT PRIMARY KEY, name TEXT, origin TEXT);
    -- The rowid is the alert's number. Missing rows here and in alert_streams are made on opening.
    CREATE VIRTUAL TABLE alert_search USING fts5(tokens, tokenize = ascii);
    CREATE TRIGGER alert_deleted AFTER DELETE ON alerts BEGIN
        DELETE FROM alert_search WHERE rowid = old.number;
    END;
    """,
    """
    -- For each stream that has lines, as JSON: by query, what was counted and the counts.
    CREATE TABLE counts (stream TEXT PRIMARY KEY, tallies TEXT NOT NULL);
    """,
    """
    -- Why an alert has not been announced: 'pending' while it awaits its verifier, or 'rejected'.
    ALTER TABLE alerts ADD COLUMN withheld TEXT;
    -- The images that a query has been taught with. Retention leaves them alone.
    CREATE TABLE examples (
        id TEXT PRIMARY KEY, stream TEXT NOT NULL, query TEXT NOT NULL, value TEXT NOT NULL,
        time TEXT NOT NULL, prompt TEXT NOT NULL, jpeg BLOB NOT NULL
    );
    """,
    """
    -- The fields of a settings' stream that the API changed, and a digest of the entry that it had then.
    CREATE TABLE stream_edits (id TEXT PRIMARY KEY, entry TEXT NOT NULL, changes TEXT NOT NULL);
    -- The streams that were removed, and whose records are still under their id.
    CREATE TABLE removed_streams (id TEXT PRIMARY KEY);
    INSERT INTO removed_streams
        SELECT id FROM alert_streams WHERE origin = 'api' AND id NOT IN (SELECT id FROM streams);
    -- A stream's last mask, which outlasts it as its pictures do.
    ALTER TABLE alert_streams ADD COLUMN mask TEXT NOT NULL DEFAULT '[]';
    -- The digests of the cookies that were signed out.
    CREATE TABLE signed_out (cookie BLOB PRIMARY KEY, expires INTEGER NOT NULL);
    -- Earlier formats used an example for any wording. The next start binds it to its query's present one.
    ALTER TABLE examples ADD COLUMN is_bound INTEGER NOT NULL DEFAULT 0;
    -- The column `words` goes. SQLite before 3.35 cannot drop a column, so the table is made anew.
    CREATE TABLE new_alerts (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        stream TEXT NOT NULL, query TEXT NOT NULL, time REAL NOT NULL, started TEXT NOT NULL, ended TEXT,
        muted INTEGER NOT NULL, picture_bytes INTEGER NOT NULL, trusted_time REAL NOT NULL DEFAULT 0,
        gaps TEXT NOT NULL DEFAULT '[]', last_live TEXT, withheld TEXT
    );
    INSERT INTO new_alerts SELECT
        number, id, stream, query, time, started, ended, muted, picture_bytes, trusted_time, gaps, last_live,
        withheld FROM alerts;
    DROP TABLE alerts;
    ALTER TABLE new_alerts RENAME TO alerts;
    CREATE INDEX alerts_by_rule ON alerts (stream, query, muted, time);
    CREATE INDEX alerts_by_time ON alerts (time, number);
    CREATE INDEX open_alerts ON alerts (stream) WHERE ended IS NULL;
    CREATE TRIGGER alert_deleted AFTER DELETE ON alerts BEGIN
        DELETE FROM alert_search WHERE rowid = old.number;
    END;
    -- It is filled again on opening, now with the ids.
    DELETE FROM alert_search;
    CREATE INDEX outbox_by_target ON outbox (target, number, alert);
    -- A rule without `gap_s` meant never, which is now written as null.
    UPDATE streams SET written = json_set(written, '$.queries', json((
        SELECT json_group_array(json(
            iif(json_type(value, '$.alert') = 'object', json_insert(value, '$.alert.gap_s', NULL), value)
        )) FROM json_each(streams.written, '$.queries')
    ))) WHERE json_type(written, '$.queries') = 'array';
    -- Every stream got `change_gate: false` by default. Unset, it is now on for a remote model.
    UPDATE streams SET written = json_remove(written, '$.change_gate')
        WHERE json_type(written, '$.change_gate') = 'false';
    -- The service's mode, in one row, once it has been set.
    CREATE TABLE mode (id INTEGER PRIMARY KEY, mode TEXT NOT NULL);
    -- The `down` event of each problem that receivers have been told of, until it is over.
    CREATE TABLE health (id TEXT PRIMARY KEY, event TEXT NOT NULL);
    -- Each shared stream's token, and a digest of the source that the settings gave it then.
    CREATE TABLE shares (stream TEXT PRIMARY KEY, token TEXT NOT NULL, entry TEXT);
    -- Of alerts' pictures, by the alert's number.
    CREATE TABLE embeddings (
        serial INTEGER PRIMARY KEY AUTOINCREMENT, number INTEGER NOT NULL UNIQUE,
        model TEXT NOT NULL, mask TEXT NOT NULL, vector BLOB NOT NULL
    );
    CREATE TRIGGER embedded_alert_deleted AFTER DELETE ON alerts BEGIN
        DELETE FROM embeddings WHERE number = old.number;
    END;
    """,
]
SCHEMA = Schema(
    "the data folder",
    _MIGRATIONS,
    json_columns={
        *("alerts.started", "alerts.ended", "alerts.gaps", "outbox.event", "counts.tallies"),
        *("streams.written", "stream_edits.changes", "examples.value", "health.event", "alert_streams.mask"),
    },
    recovered_name="recovered",
    on_connect="PRAGMA secure_delete = ON",
)
