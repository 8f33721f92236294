-- What Codex's reader remembers is now its own, and a session holds only what follows from that.
UPDATE sessions SET state = json_set(state, '$.opening', json_object(
    'at', state ->> '$.log.opened_at',
    'has_copy', json(iif(state ->> '$.log.family' = state ->> '$.log.own_id', 'false', 'true'))
))
WHERE iif(json_valid(state), state ->> '$.log.opened_at' NOT NULL, 0);

UPDATE sessions SET state = json_remove(json_set(state, '$.notes', state -> '$.log', '$.surplus', json_object(
    'stated', state ->> '$.log.surplus.output',
    'estimated', (state ->> '$.log.surplus.sent') + (state ->> '$.log.surplus.unsent')
        + iif(state ->> '$.log.surplus.usage_includes_reasoning', 0, state ->> '$.log.surplus.earlier_reasoning')
)), '$.log', '$.notes.opened_at')
WHERE iif(json_valid(state), state ->> '$.log' NOT NULL, 0);

-- A row holds its client's version, from which the lower default follows. Version 2.1.334 was the first to have one.
ALTER TABLE signs RENAME TO reaches;
ALTER TABLE reaches ADD COLUMN version TEXT NOT NULL DEFAULT '0';
UPDATE reaches SET version = '2.1.334' WHERE lower_default NOT NULL;
ALTER TABLE reaches DROP COLUMN lower_default;
DROP INDEX signs_by_time;
CREATE INDEX reaches_by_time ON reaches (at);

-- The state holds the cycle too.
ALTER TABLE side_requests DROP COLUMN cycle;
