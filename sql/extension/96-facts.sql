--
-- What diagnose() goes by.  Like the status views, these show a role only the
-- windows that it can watch, so the findings need no checks of their own.
--

CREATE FUNCTION streamwin.window_outlook(name regclass)
RETURNS TABLE (next_start timestamptz, next_end timestamptz, backlog_since timestamptz,
               can_be_shared boolean, repairable boolean)
STABLE STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_outlook';
COMMENT ON FUNCTION streamwin.window_outlook IS 'internal: what each partition of a window has yet to do';

CREATE FUNCTION streamwin.window_sightings(name regclass)
RETURNS TABLE (stream regclass, ahead boolean, event_time timestamptz, arrived timestamptz)
STABLE STRICT ROWS 2 LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_sightings';
COMMENT ON FUNCTION streamwin.window_sightings IS 'internal: the latest row of each input, and the latest beyond max_future';

CREATE FUNCTION streamwin.window_holds(name regclass)
RETURNS TABLE (pid integer, prepared xid, held_at timestamptz, expires timestamptz)
STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_holds';
COMMENT ON FUNCTION streamwin.window_holds IS 'internal: the transactions that a window''s watermark waits for';

CREATE VIEW streamwin.watched_streams WITH (security_barrier) AS
SELECT s.relid AS stream, s.id IN (SELECT stream_id FROM streamwin.stream_attached) AS attached,
       v AS options
FROM streamwin.stream_def s
JOIN streamwin.streams v ON v.stream_name = s.relid::text;
COMMENT ON VIEW streamwin.watched_streams IS 'internal: the streams view, by relation';

CREATE VIEW streamwin.watched_windows WITH (security_barrier) AS
SELECT w.result, w.late,
       ARRAY(SELECT s.relid
             FROM streamwin.window_input i JOIN streamwin.stream_def s ON s.id = i.stream_id
             WHERE i.window_id = w.id ORDER BY s.id) AS inputs,
       EXISTS (SELECT FROM streamwin.window_input i JOIN streamwin.stream_def s ON s.id = i.stream_id
               WHERE s.upstream = w.id) AS is_read
FROM streamwin.window_def w
WHERE pg_catalog.has_table_privilege(w.result::oid, 'SELECT') OR pg_catalog.pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW streamwin.watched_windows IS 'internal: the relations that each window reads and writes';

GRANT SELECT ON streamwin.watched_streams, streamwin.watched_windows TO PUBLIC;

CREATE TYPE streamwin.window_facts AS (
    result regclass,
    late regclass,
    inputs regclass[],
    status streamwin.windows,
    next_start timestamptz,
    next_end timestamptz,
    behind interval,    -- the age of the oldest row that it has not consumed
    leader timestamptz, -- the greatest source watermark
    patience interval,  -- a silence longer than this is worth a finding
    can_be_shared boolean,
    repairable boolean
);
COMMENT ON TYPE streamwin.window_facts IS 'internal: what is known of a window';

CREATE FUNCTION streamwin.facts_of(w streamwin.watched_windows, status streamwin.windows)
RETURNS streamwin.window_facts
BEGIN ATOMIC
    SELECT w.result, w.late, w.inputs, status, min(next_start), min(next_end),
           clock_timestamp() - min(backlog_since),
           (SELECT max(watermark) FROM streamwin.window_sources(w.result)),
           coalesce(status.emit_when_stalled, '10 seconds'),
           bool_and(can_be_shared AND repairable AND NOT w.is_read), bool_and(repairable)
    FROM streamwin.window_outlook(w.result);
END;
COMMENT ON FUNCTION streamwin.facts_of IS 'internal: gathers what is known of a window';

CREATE FUNCTION streamwin.rejected_rows(late regclass)
RETURNS TABLE (reason text, stream text, rows bigint, detail text, data jsonb, recorded_at timestamptz)
STABLE STRICT ROWS 3 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_table_privilege(late, 'SELECT')
       AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = late), 'USAGE') THEN
        RETURN QUERY EXECUTE format(
            'SELECT g.reason, g.stream, g.rows, l.detail, l.data, l.recorded_at'
            ' FROM (SELECT reason, stream, count(*) AS rows, streamwin.last(ctid, recorded_at) AS latest'
            '       FROM ONLY %1$s WHERE repaired_at IS NULL GROUP BY reason, stream) g'
            ' JOIN ONLY %1$s l ON l.ctid = g.latest', late);
    END IF;
END
$$;
COMMENT ON FUNCTION streamwin.rejected_rows IS 'internal: a late table''s unrepaired rows by reason, with the latest of each';

CREATE FUNCTION streamwin.time_type(stream regclass, time_column name)
RETURNS regtype STABLE STRICT
BEGIN ATOMIC
    WITH RECURSIVE types(type) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = stream AND attname = time_column
        UNION ALL
        SELECT typbasetype FROM types JOIN pg_type ON oid = type WHERE typtype = 'd')
    SELECT type::regtype FROM types JOIN pg_type ON oid = type WHERE typtype <> 'd';
END;
COMMENT ON FUNCTION streamwin.time_type IS 'internal: the type of a time column, under any domains';

CREATE FUNCTION streamwin.whole_seconds(span interval)
RETURNS interval IMMUTABLE STRICT
RETURN justify_hours(ceil(extract(epoch FROM span)) * interval '1 second');
COMMENT ON FUNCTION streamwin.whole_seconds IS 'internal: rounds an interval up';
