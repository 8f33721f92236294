-- Each request in which a conversation's own model was to write its handoff. No transcript records these.
CREATE TABLE side_requests (
    session TEXT NOT NULL, -- the client's session id
    asked_at INTEGER NOT NULL,
    cycle INTEGER NOT NULL,
    state TEXT NOT NULL, -- JSON: see src/context/side_request.rs
    PRIMARY KEY (session, asked_at)
) STRICT, WITHOUT ROWID;

-- A daemon of format 1 can no longer share the ledger, so what was kept for its sake goes.
DROP TABLE window_evidence;

ALTER TABLE handoffs ADD COLUMN written_seq INTEGER; -- the session's last response when the handoff was last written
ALTER TABLE handoffs ADD COLUMN written_size INTEGER;
ALTER TABLE handoffs ADD COLUMN urged INTEGER; -- the alert that has been shown as urgent
ALTER TABLE handoffs ADD COLUMN came_back INTEGER NOT NULL DEFAULT 0; -- some handoff came back at the cycle's end
UPDATE handoffs SET came_back = written_at NOT NULL;
UPDATE handoffs SET (written_seq, written_size, urged, came_back) = (more.written_seq, more.written_size, more.urged, more.came_back)
FROM handoff_details AS more WHERE (more.session, more.cycle) = (handoffs.session, handoffs.cycle);
DROP TABLE handoff_details;

-- Such a daemon stored its sessions with no home. That folder is three steps above the transcript.
CREATE TEMP TABLE homeless AS SELECT id FROM sessions WHERE home = '';
UPDATE sessions SET home = coalesce((SELECT path FROM cursors WHERE session = id), '') WHERE id IN homeless;
UPDATE sessions SET home = rtrim(rtrim(home, replace(replace(home, '/', ''), '\', '')), '/\') WHERE id IN homeless;
UPDATE sessions SET home = rtrim(rtrim(home, replace(replace(home, '/', ''), '\', '')), '/\') WHERE id IN homeless;
UPDATE sessions SET home = rtrim(rtrim(home, replace(replace(home, '/', ''), '\', '')), '/\') WHERE id IN homeless;
UPDATE sessions SET state = json_set(state, '$.driver', iif(state ->> 'entrypoint' = 'sdk-cli', 'program', 'either'))
WHERE id IN homeless AND batch AND json_valid(state);
DROP TABLE homeless;
DROP INDEX sessions_without_home;
