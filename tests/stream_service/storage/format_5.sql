-- A data folder's database in format 5. It is never edited: a new format gets a new file.
PRAGMA user_version = 5;
BEGIN TRANSACTION;
CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, alert TEXT NOT NULL,
        time REAL NOT NULL, event TEXT NOT NULL
    );
INSERT INTO outbox VALUES(1,'hook','00000000000000000000000000000001',1.79822208353994107245e+09,'{"type": "alert", "id": "00000000000000000000000000000001", "stream": "door", "query": "q", "state": "started", "kind": "yes_no", "prompt": "Is it?", "value": true, "description": "A cat.", "snapshot": true, "time": "1970-01-01T00:00:01+00:00", "frame": 3, "pts": null, "probability": 0.9}');
INSERT INTO outbox VALUES(2,'hook','00000000000000000000000000000001',1798222083.54885,'{"type": "alert", "id": "00000000000000000000000000000001", "stream": "door", "query": "q", "state": "ended", "kind": "yes_no", "prompt": "Is it?", "value": false, "description": "A cat.", "snapshot": true, "time": "1970-01-01T00:00:01+00:00", "frame": 3, "pts": null, "probability": 0.1}');
INSERT INTO outbox VALUES(3,'hook','00000000000000000000000000000002',1.79822208355093836784e+09,'{"type": "alert", "id": "00000000000000000000000000000002", "stream": "door", "query": "q", "state": "started", "kind": "yes_no", "prompt": "Is it?", "value": true, "description": null, "snapshot": true, "time": "1970-01-01T00:00:02+00:00", "frame": 3, "pts": null, "probability": 0.9}');
CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
INSERT INTO secrets VALUES('links',X'6E6F74206120736563726574');
CREATE TABLE streams (id TEXT PRIMARY KEY, written TEXT NOT NULL);
INSERT INTO streams VALUES('door','{"source":"rtsp://door.example/live","username":"cam","password":"p@ss","change_gate":true,"queries":[{"id":"q","kind":"yes_no","prompt":"Is it?","alert":{"equals":true,"min_count":1,"for_s":1.0,"clear_s":2.0,"cooldown_s":0.0,"describe":false,"gap_s":null}}],"name":"Front door"}');
CREATE TABLE clock (trusted_time REAL NOT NULL, doubted_s REAL NOT NULL);
INSERT INTO clock VALUES(1.79832950927895426755e+09,0.0);
CREATE TABLE alert_streams (id TEXT PRIMARY KEY, name TEXT, origin TEXT, mask TEXT NOT NULL DEFAULT '[]');
INSERT INTO alert_streams VALUES('door','Front door','api','[[[0, 0], [0.2, 0], [0.2, 0.4]]]');
CREATE VIRTUAL TABLE alert_search USING fts5(tokens, tokenize = ascii);
INSERT INTO alert_search (rowid, tokens) VALUES(1,'door q is it a cat');
INSERT INTO alert_search (rowid, tokens) VALUES(2,'door q is it');
CREATE TABLE counts (stream TEXT PRIMARY KEY, tallies TEXT NOT NULL);
INSERT INTO counts VALUES('gate','{"cars": ["[\"car\", [[0.0, 0.5], [1.0, 0.5]]]", {"in": 14, "out": 19}]}');
CREATE TABLE examples (
        id TEXT PRIMARY KEY, stream TEXT NOT NULL, query TEXT NOT NULL, value TEXT NOT NULL,
        time TEXT NOT NULL, prompt TEXT NOT NULL, jpeg BLOB NOT NULL
    , is_bound INTEGER NOT NULL DEFAULT 0);
INSERT INTO examples VALUES('e','door','q','true','1970-01-01T00:00:01.000Z','Is it?',X'FFD8',1);
CREATE TABLE stream_edits (id TEXT PRIMARY KEY, entry TEXT NOT NULL, changes TEXT NOT NULL);
INSERT INTO stream_edits VALUES('yard','digest','{"name": "Back yard"}');
CREATE TABLE removed_streams (id TEXT PRIMARY KEY);
INSERT INTO removed_streams VALUES('shed');
CREATE TABLE signed_out (cookie BLOB PRIMARY KEY, expires INTEGER NOT NULL);
INSERT INTO signed_out VALUES(X'00',1);
CREATE TABLE mode (id INTEGER PRIMARY KEY, mode TEXT NOT NULL);
INSERT INTO mode VALUES(1,'away');
CREATE TABLE health (id TEXT PRIMARY KEY, event TEXT NOT NULL);
INSERT INTO health VALUES('h','{"type": "health", "id": "h", "state": "down", "stream": "door", "stream_name": null, "problem": "offline", "cause": "it stopped sending", "queries": ["q"], "since": "1970-01-01T00:00:01.000Z", "time": "1970-01-01T00:01:01.000Z", "removed": false}');
CREATE TABLE "alerts" (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        stream TEXT NOT NULL, query TEXT NOT NULL, time REAL NOT NULL, started TEXT NOT NULL, ended TEXT,
        muted INTEGER NOT NULL, picture_bytes INTEGER NOT NULL, trusted_time REAL NOT NULL DEFAULT 0,
        gaps TEXT NOT NULL DEFAULT '[]', last_live TEXT, withheld TEXT
    );
INSERT INTO alerts VALUES(1,'00000000000000000000000000000001','door','q',1.0,'{"type": "alert", "id": "00000000000000000000000000000001", "stream": "door", "query": "q", "state": "started", "kind": "yes_no", "prompt": "Is it?", "value": true, "description": "A cat.", "snapshot": true, "time": "1970-01-01T00:00:01+00:00", "frame": 3, "pts": null, "probability": 0.9}','{"type": "alert", "id": "00000000000000000000000000000001", "stream": "door", "query": "q", "state": "ended", "kind": "yes_no", "prompt": "Is it?", "value": false, "description": "A cat.", "snapshot": true, "time": "1970-01-01T00:00:01+00:00", "frame": 3, "pts": null, "probability": 0.1}',0,1,1.0,'[]',NULL,NULL);
INSERT INTO alerts VALUES(2,'00000000000000000000000000000002','door','q',2.0,'{"type": "alert", "id": "00000000000000000000000000000002", "stream": "door", "query": "q", "state": "started", "kind": "yes_no", "prompt": "Is it?", "value": true, "description": null, "snapshot": true, "time": "1970-01-01T00:00:02+00:00", "frame": 3, "pts": null, "probability": 0.9}',NULL,0,1,2.0,'[{"start": "1970-01-01T00:00:03.000Z", "end": null}]','1970-01-01T00:00:03.000Z',NULL);
CREATE INDEX outbox_by_alert ON outbox (alert);
CREATE INDEX alerts_by_rule ON alerts (stream, query, muted, time);
CREATE INDEX alerts_by_time ON alerts (time, number);
CREATE INDEX open_alerts ON alerts (stream) WHERE ended IS NULL;
CREATE TRIGGER alert_deleted AFTER DELETE ON alerts BEGIN
        DELETE FROM alert_search WHERE rowid = old.number;
    END;
CREATE INDEX outbox_by_target ON outbox (target, number, alert);
CREATE TABLE shares (stream TEXT PRIMARY KEY, token TEXT NOT NULL, entry TEXT);
INSERT INTO shares VALUES('door','not a token',NULL);
CREATE TABLE embeddings (
        serial INTEGER PRIMARY KEY AUTOINCREMENT, number INTEGER NOT NULL UNIQUE,
        model TEXT NOT NULL, mask TEXT NOT NULL, vector BLOB NOT NULL
    );
INSERT INTO embeddings VALUES(1,1,'model','[]',X'FF7F0000');
CREATE TRIGGER embedded_alert_deleted AFTER DELETE ON alerts BEGIN
        DELETE FROM embeddings WHERE number = old.number;
    END;
COMMIT;
