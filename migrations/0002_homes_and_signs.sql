-- A daemon of format 1 may still be running. It goes on alerting only if every table that it uses stays as it expects.

ALTER TABLE sessions ADD COLUMN client TEXT NOT NULL DEFAULT 'claude';
ALTER TABLE sessions ADD COLUMN home TEXT NOT NULL DEFAULT ''; -- the client's folder

ALTER TABLE responses ADD COLUMN surplus INTEGER NOT NULL DEFAULT 0; -- what the client counted beyond the context
ALTER TABLE responses ADD COLUMN changed INTEGER; -- why the server's cache missed, where it says: 1 the start, 2 the messages

CREATE INDEX sessions_without_home ON sessions (id) WHERE home = '';

-- So far that folder has always been three steps above the transcript.
UPDATE sessions SET home = coalesce((SELECT path FROM cursors WHERE session = id), '');
UPDATE sessions SET home = rtrim(rtrim(home, replace(replace(home, '/', ''), '\', '')), '/\');
UPDATE sessions SET home = rtrim(rtrim(home, replace(replace(home, '/', ''), '\', '')), '/\');
UPDATE sessions SET home = rtrim(rtrim(home, replace(replace(home, '/', ''), '\', '')), '/\');

UPDATE sessions SET state = json_set(state, '$.driver', iif(state ->> 'entrypoint' = 'sdk-cli', 'program', 'either'))
WHERE batch AND json_valid(state);

-- How far a cycle got on the client's defaults, which shows which defaults this user has.
CREATE TABLE signs (
    session TEXT NOT NULL, -- the client's session id
    cycle INTEGER NOT NULL,
    model TEXT NOT NULL,
    lower_default INTEGER, -- the smaller window that its client may have had by default
    at INTEGER NOT NULL,
    passed INTEGER NOT NULL,
    peak INTEGER NOT NULL,
    compacted_at INTEGER, -- the size at which it compacted by itself
    is_void INTEGER NOT NULL DEFAULT 0, -- something of its own moved its line, at some time in the cycle
    PRIMARY KEY (session, cycle, model)
) STRICT, WITHOUT ROWID;

CREATE INDEX signs_by_time ON signs (at);

-- From here on, window_evidence is unused.
INSERT INTO signs (session, cycle, model, at, passed, peak)
SELECT '', 0, model, at, 0, 200001 FROM window_evidence WHERE large;

-- Whether a setting explains these is not known, so only what can lower a line is carried over.
INSERT OR IGNORE INTO signs (session, cycle, model, at, passed, peak, compacted_at)
SELECT name, compactions.cycle - 1, model, compactions.at, 0, 0, before
FROM compactions JOIN sessions ON sessions.id = session JOIN setups ON setups.id = (
    SELECT setup FROM responses WHERE session = compactions.session AND cycle < compactions.cycle ORDER BY seq DESC LIMIT 1)
WHERE trigger = 'auto' AND original AND NOT idle AND before >= 5000 AND compactions.at NOT NULL
ORDER BY compactions.at DESC LIMIT 500;

UPDATE clients
SET state = json_set(state, '$.settings_seen', json_object(
    'model', state ->> '$.lowest_settings.model', 'value', json_array(json(state -> '$.lowest_settings.value'))))
WHERE json_valid(state) AND state ->> 'lowest_settings' IS NOT NULL;

-- How much evidence each summary kept: counts only, and worked out when a report first asks for them.
CREATE TABLE losses (
    session TEXT PRIMARY KEY, -- the client's session id
    state TEXT NOT NULL -- JSON: see src/ledger/losses.rs
) STRICT, WITHOUT ROWID;

CREATE INDEX deliveries_on_screen ON deliveries (alert) WHERE receipt IS NOT NULL;

-- More about each row of handoffs.
CREATE TABLE handoff_details (
    session TEXT NOT NULL,
    cycle INTEGER NOT NULL,
    written_seq INTEGER, -- the session's last response when the handoff was last written
    written_size INTEGER,
    urged INTEGER, -- the alert that has been shown as urgent
    came_back INTEGER NOT NULL, -- some handoff, of this cycle or an earlier one, came back at its end
    PRIMARY KEY (session, cycle)
) STRICT, WITHOUT ROWID;

-- Sessions that the user had us forget. Each stays unread until its transcript has a response past this position.
CREATE TABLE forgotten (
    session INTEGER PRIMARY KEY, -- a hash of the client's session id
    path INTEGER NOT NULL, -- a hash too
    position INTEGER NOT NULL,
    size INTEGER NOT NULL,
    modified_nanos INTEGER NOT NULL
) STRICT;
