--
-- diagnose()
--

-- A backlog makes the clock's state old news.
CREATE FUNCTION streamwin.window_findings(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    WITH stopped AS (SELECT * FROM streamwin.find_stoppage(w)
                     UNION ALL SELECT * FROM streamwin.find_blockers(w)),
    behind AS (SELECT * FROM streamwin.find_missing_worker(w)
               UNION ALL SELECT * FROM streamwin.find_backlog(w)),
    held AS (SELECT * FROM streamwin.find_open_transactions(w)
             UNION ALL SELECT * FROM streamwin.find_slow_sources(w)
             UNION ALL SELECT * FROM streamwin.find_silence(w)),
    found AS (SELECT * FROM stopped
              UNION ALL SELECT * FROM behind WHERE (w.status).state = 'running'
              UNION ALL SELECT * FROM held WHERE (w.status).state = 'running' AND NOT EXISTS (SELECT FROM behind)
              UNION ALL SELECT * FROM streamwin.find_odd_times(w)
              UNION ALL SELECT * FROM streamwin.find_lost_rows(w)
              UNION ALL SELECT * FROM streamwin.find_spilling(w))
    SELECT * FROM found
    UNION ALL
    SELECT * FROM streamwin.find_next_window(w) WHERE NOT EXISTS (SELECT FROM found);
END;
COMMENT ON FUNCTION streamwin.window_findings IS 'internal: the findings for one window';

CREATE FUNCTION streamwin.concerned_by(target regclass)
RETURNS regclass[] STABLE
BEGIN ATOMIC
    WITH RECURSIVE concerned(relation) AS (
        SELECT stream FROM streamwin.watched_streams WHERE target IS NULL OR stream = target
        UNION
        SELECT result FROM streamwin.watched_windows
        WHERE target IS NULL OR result = target
           OR target = ANY (inputs) AND target IN (SELECT stream FROM streamwin.watched_streams)
        UNION
        SELECT unnest(inputs) FROM concerned JOIN streamwin.watched_windows ON result = relation)
    SELECT array_agg(relation) FROM concerned;
END;
COMMENT ON FUNCTION streamwin.concerned_by IS 'internal: a stream and its readers, or a window, and all that feeds them';

-- Under these settings, the names and values in a remedy mean the same anywhere.
CREATE FUNCTION streamwin.findings(target regclass)
RETURNS SETOF streamwin.finding LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET IntervalStyle = 'postgres' SET jit = off AS $$
DECLARE
    concerned regclass[] := streamwin.concerned_by(target);
    s streamwin.watched_streams;
    w streamwin.watched_windows;
    status streamwin.windows;
    facts streamwin.window_facts;
    uncaptured regclass[] := '{}';
BEGIN
    IF target IS NOT NULL AND concerned IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('"%s" is not a stream or window that you can read', target),
            DETAIL = 'The views streamwin.streams and streamwin.windows list those that are.',
            HINT = 'Leave out the name to diagnose them all.';
    END IF;

    FOR s IN SELECT * FROM streamwin.watched_streams WHERE stream = ANY (concerned) LOOP
        RETURN QUERY SELECT * FROM streamwin.find_capture_trouble(s);
        IF FOUND THEN
            uncaptured := uncaptured || s.stream;
        ELSIF NOT EXISTS (SELECT FROM streamwin.watched_windows WHERE s.stream = ANY (inputs)) THEN
            RETURN NEXT (s.stream, 'no_windows'::text,
                         'No window that you can read uses this stream.'::text, NULL::text);
        END IF;
    END LOOP;

    FOR w IN SELECT * FROM streamwin.watched_windows WHERE result = ANY (concerned) LOOP
        SELECT * INTO status FROM streamwin.windows WHERE window_name = w.result::text;
        CONTINUE WHEN NOT FOUND;
        IF status.state = 'restoring' THEN
            RETURN NEXT (w.result, 'restore_unfinished'::text,
                         'The window does not run until the restore of its streams is finished.'::text,
                         'SELECT streamwin.finish_restore();'::text);
        ELSE
            facts := streamwin.facts_of(w, status);
            RETURN QUERY SELECT * FROM streamwin.window_findings(facts)
                         WHERE code <> 'ok' OR NOT w.inputs && uncaptured;
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION streamwin.findings IS 'internal: the rows of diagnose(), with repeats';

-- The body is bound when it is created; the search path only shortens the names that it returns.
CREATE FUNCTION streamwin.diagnose(name regclass DEFAULT NULL)
RETURNS TABLE (name text, code text, finding text, remedy text)
BEGIN ATOMIC
    SELECT DISTINCT ON (subject::text, code, remedy) subject::text, code, finding, remedy
    FROM streamwin.findings(diagnose.name)
    ORDER BY subject::text, code, remedy;
END;
COMMENT ON FUNCTION streamwin.diagnose IS 'says why a window has not fired or loses rows, and what to run';
