--
-- The findings of diagnose().  They all run with the caller's rights.  A remedy
-- has one statement on each line.
--

CREATE TYPE streamwin.finding AS (subject regclass, code text, finding text, remedy text);
COMMENT ON TYPE streamwin.finding IS 'internal: a row of diagnose()';

-- Capture

CREATE FUNCTION streamwin.find_capture_trouble(s streamwin.watched_streams)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT s.stream, 'restore_unfinished',
           'The restore of this stream is not finished, so its rows are not counted and its windows do not run.'
           ' Once all data has been loaded, have a superuser finish it.',
           'SELECT streamwin.finish_restore();'
    WHERE NOT s.attached
    UNION ALL
    SELECT s.stream, 'capture_disabled',
           format('The triggers of %s do not fire in every session, so windows can miss rows.'
                  ' Rows that were missed stay uncounted until streamwin.refresh recomputes their windows.',
                  string_agg(DISTINCT tgrelid::regclass::text, ', ')),
           string_agg(format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I;', tgrelid::regclass, tgname),
                      E'\n' ORDER BY tgrelid, tgname)
    FROM pg_trigger
    WHERE tgfoid = 'streamwin.capture_trigger'::regproc AND tgenabled <> 'A'
      AND tgrelid IN (SELECT s.stream UNION ALL SELECT relid FROM pg_partition_tree(s.stream))
    HAVING count(*) > 0;
END;
COMMENT ON FUNCTION streamwin.find_capture_trouble IS 'internal: findings about a stream whose rows do not reach the log';

-- Windows that do not run

CREATE FUNCTION streamwin.find_stoppage(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'paused',
           format('The window is paused. It has %s rows waiting, and keeps the log from being trimmed.',
                  (w.status).backlog_rows),
           format('SELECT streamwin.resume_window(%L);', w.result)
    WHERE (w.status).state = 'paused'
    UNION ALL
    SELECT w.result, 'failed',
           format('The window has failed (%s). It has %s rows waiting, and keeps the log from being trimmed.'
                  ' Remove the cause, or give it another query with streamwin.alter_window; then retry it.',
                  coalesce((w.status).last_error, 'only its owner can see why'), (w.status).backlog_rows),
           'SELECT streamwin.sync();'
    WHERE (w.status).state = 'failed';
END;
COMMENT ON FUNCTION streamwin.find_stoppage IS 'internal: findings about a paused or failed window';

-- A row lock does not show in pg_locks, but the table lock that comes with it does.
CREATE FUNCTION streamwin.find_blockers(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'blocked',
           format('The window waits for a lock%s. It goes on when that transaction ends.',
                  ' that is held by process ' || string_agg(DISTINCT pid::text, ' or ')),
           string_agg(DISTINCT format('SELECT pg_terminate_backend(%s);', pid), E'\n')
    FROM pg_locks
    WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (relation IN (w.result, w.late) AND mode <> 'AccessShareLock'
           OR relation = ANY (w.inputs) AND mode = 'AccessExclusiveLock')
      AND pid IS NOT NULL AND pid <> ALL (ARRAY(SELECT pid FROM streamwin.workers WHERE pid IS NOT NULL))
    HAVING (w.status).state = 'blocked';
END;
COMMENT ON FUNCTION streamwin.find_blockers IS 'internal: the finding about a window that waits for a lock';

CREATE FUNCTION streamwin.find_missing_worker(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'no_worker',
           format('Rows have waited %s for a worker, because %s.', streamwin.whole_seconds(w.behind),
                  CASE WHEN capped THEN 'streamwin.max_workers of them are busy'
                       ELSE 'the server has no free background worker slot. The new setting needs a restart' END),
           CASE WHEN capped
                THEN format(E'ALTER SYSTEM SET streamwin.max_workers = %s;\nSELECT pg_reload_conf();',
                            running + waiting)
                ELSE format('ALTER SYSTEM SET max_worker_processes = %s;',
                            current_setting('max_worker_processes')::integer + greatest(waiting, 4)) END
    FROM (SELECT count(pid) AS running, count(*) FILTER (WHERE state = 'waiting') AS waiting,
                 count(pid) >= current_setting('streamwin.max_workers')::integer AS capped,
                 bool_or(state = 'waiting' AND database = current_database()
                         AND lane < (w.status).parallelism) AS affected
          FROM streamwin.workers) lanes
    WHERE affected AND w.behind > '1 second';
END;
COMMENT ON FUNCTION streamwin.find_missing_worker IS 'internal: the finding about a window that no worker serves';

-- Capacity

CREATE FUNCTION streamwin.find_backlog(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'backlog',
           format('The window is not keeping up: %s rows are waiting, the oldest for %s. %s',
                  (w.status).backlog_rows, streamwin.whole_seconds(w.behind), advice),
           format(remedy, w.result, least(2 * (w.status).parallelism, 16))
    FROM (VALUES (1, (w.status).max_emit_rate IS NOT NULL, 'Its max_emit_rate holds it back.',
                  'SELECT streamwin.alter_window(%L, max_emit_rate => NULL);'),
                 (2, w.can_be_shared AND (w.status).parallelism < 16, 'More workers can share it.',
                  'SELECT streamwin.alter_window(%L, parallelism => %s);'),
                 (3, true, 'Make its query, or the indexes and triggers of its result table, cheaper.',
                  'SELECT streamwin.explain(%L);')) ways(rank, applies, advice, remedy)
    WHERE applies AND w.behind > '2 seconds' AND NOT EXISTS (SELECT FROM streamwin.find_missing_worker(w))
    ORDER BY rank LIMIT 1;
END;
COMMENT ON FUNCTION streamwin.find_backlog IS 'internal: the finding about a window that falls behind';

-- State never moves back from disk, so a new worker has to load it afresh.
CREATE FUNCTION streamwin.find_spilling(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'spilling',
           format('%s of the window''s state is on disk, which is slower. All windows share %s of memory.',
                  pg_size_pretty((w.status).spill_bytes), bound),
           format(E'ALTER SYSTEM SET streamwin.max_state_memory = ''%sMB'';\nSELECT pg_reload_conf();\n'
                  'SELECT pg_terminate_backend(pid) FROM streamwin.workers WHERE database = current_database();',
                  (pg_size_bytes(bound) + 2 * (w.status).spill_bytes) / 1048576 + 16)
    FROM current_setting('streamwin.max_state_memory') bound
    WHERE (w.status).spill_bytes > 0
      AND NOT EXISTS (SELECT FROM streamwin.window_sources(w.result) WHERE state = 'ahead');
END;
COMMENT ON FUNCTION streamwin.find_spilling IS 'internal: the finding about state on disk';

-- What holds the watermark

CREATE FUNCTION streamwin.find_open_transactions(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'open_transaction',
           format('%s has inserted rows and not committed, so the watermark cannot pass %s.'
                  ' It is waited for until %s (wait_for_writers). Let it commit, or end it and lose its rows.',
                  coalesce('Process ' || h.pid, 'Prepared transaction ' || quote_literal(p.gid)),
                  min(h.held_at), date_trunc('second', max(h.expires))),
           CASE WHEN h.pid IS NULL THEN format('COMMIT PREPARED %L;', p.gid)
                ELSE format('SELECT pg_terminate_backend(%s);', h.pid) END
    FROM streamwin.window_holds(w.result) h
    LEFT JOIN pg_prepared_xacts p ON p.transaction = h.prepared
    WHERE h.held_at < w.next_end AND w.next_end <= w.leader AND (h.pid IS NOT NULL OR p.gid IS NOT NULL)
    GROUP BY h.pid, p.gid;
END;
COMMENT ON FUNCTION streamwin.find_open_transactions IS 'internal: findings about writers that hold the watermark';

-- A source counts only if, going by the leading one, a window would have fired.
CREATE FUNCTION streamwin.find_slow_sources(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, CASE WHEN silent THEN 'silent_source' ELSE 'lagging_source' END,
           format('%s holds the watermark%s: %s. The leading source is at %s, so the window that ends at %s could fire.',
                  CASE WHEN source IS NOT NULL THEN format('Source %L of stream %s', source, stream)
                       WHEN (s.options).source_column IS NOT NULL THEN format('A source of stream %s', stream)
                       ELSE format('Stream %s', stream) END,
                  CASE WHEN count(*) OVER () > 1 THEN format(', as one of %s', count(*) OVER ()) END,
                  CASE WHEN NOT isfinite(watermark) THEN 'it has sent no rows'
                       WHEN silent THEN format('it has sent nothing for %s, and stays at %s',
                                               streamwin.whole_seconds(silent_for), watermark)
                       ELSE format('it is %s behind', streamwin.whole_seconds(lag)) END,
                  w.leader, w.next_end),
           CASE WHEN stream IN (SELECT result FROM streamwin.watched_windows)
                THEN format('SELECT * FROM streamwin.diagnose(%L);', stream)
                WHEN (s.options).source_column = 'streamwin_source'
                THEN format('SELECT * FROM pg_stat_subscription WHERE subname = %L;', source)
                WHEN NOT silent
                THEN format('SELECT streamwin.alter_stream(%L, max_lag => %L);', stream,
                            coalesce(date_trunc('second', lag / 2), '1 minute'))
                ELSE concat_ws(E'\n',
                    CASE WHEN (s.options).idle_timeout IS NULL
                         THEN format('SELECT streamwin.alter_stream(%L, idle_timeout => ''1 minute'');', stream) END,
                    CASE WHEN source IS NOT NULL THEN format('SELECT streamwin.mark_idle(%L, %L);', stream, source)
                         WHEN (s.options).source_column IS NULL OR (s.options).idle_timeout IS NOT NULL
                         THEN format('SELECT streamwin.mark_idle(%L);', stream) END) END
    FROM streamwin.window_sources(w.result)
    LEFT JOIN streamwin.watched_streams s USING (stream)
    CROSS JOIN LATERAL (SELECT NOT isfinite(watermark) OR silent_for > w.patience,
                               CASE WHEN isfinite(watermark) AND isfinite(w.leader)
                                    THEN w.leader - watermark END) judged(silent, lag)
    WHERE state IN ('active', 'ahead') AND watermark < w.next_end AND w.next_end <= w.leader
      AND (silent OR coalesce(lag > '2 seconds', true))
    ORDER BY watermark, source LIMIT 10;
END;
COMMENT ON FUNCTION streamwin.find_slow_sources IS 'internal: findings about sources that hold the watermark';

CREATE FUNCTION streamwin.find_silence(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'no_rows',
           format('No row has reached the window yet. It reads %s, and sees rows once they are committed.',
                  array_to_string(w.inputs, ' and ')),
           NULL
    WHERE (w.status).rows_in = 0 AND (w.status).backlog_rows = 0
    UNION ALL
    SELECT w.result, 'stalled',
           format('Nothing has arrived for %s, and only rows move the watermark. The window that ends at %s'
                  ' closes with a later row or a heartbeat, or by the clock if the stream has idle_timeout and idle_advance.',
                  streamwin.whole_seconds(min(silent_for)), w.next_end),
           string_agg(DISTINCT format('SELECT streamwin.advance_watermark(%L, %L);', stream, w.next_end), E'\n')
    FROM streamwin.window_sources(w.result) JOIN streamwin.watched_streams s USING (stream)
    WHERE w.leader < w.next_end AND w.next_end < now() AND (s.options).time_column IS NOT NULL
    HAVING min(silent_for) > w.patience AND NOT bool_and((s.options).idle_advance AND state = 'idle');
END;
COMMENT ON FUNCTION streamwin.find_silence IS 'internal: findings about a window that gets no rows';

-- Times that are misread.  Each of these three explains a row better than the next.

CREATE FUNCTION streamwin.find_wrong_unit(s streamwin.watched_streams, number numeric, arrived timestamptz)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT s.stream, 'wrong_unit',
           format('A row has %s in column %I. That is far from the present in %L, but is %s in %L.'
                  ' Rows that have already been read stay where they were put.',
                  round(number), (s.options).time_column, (s.options).time_unit,
                  to_timestamp(round(number / per_second)), unit),
           format('SELECT streamwin.alter_stream(%L, time_unit => %L);', s.stream, unit)
    FROM (VALUES ('s', 1), ('ms', 1e3), ('us', 1e6), ('ns', 1e9)) units(unit, per_second)
    WHERE unit <> (s.options).time_unit
      AND number / per_second / extract(epoch FROM arrived) BETWEEN 0.5 AND 1.1;
END;
COMMENT ON FUNCTION streamwin.find_wrong_unit IS 'internal: the finding about a number that fits another time_unit';

CREATE FUNCTION streamwin.find_wrong_zone(s streamwin.watched_streams, event_time timestamptz, arrived timestamptz)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT s.stream, 'wrong_zone',
           format('A row that arrived at %s has %s in column %I. That is %s off in %L, but on time in %L.'
                  ' If so, name the writers'' own zone, which may have other rules for summer.',
                  date_trunc('second', arrived), date_trunc('second', local), (s.options).time_column,
                  date_trunc('minute', error + '30 seconds'), (s.options).timezone, name),
           format('SELECT streamwin.alter_stream(%L, timezone => %L);', s.stream, name)
    FROM timezone((s.options).timezone, event_time) local,
         greatest(event_time - arrived, arrived - event_time) error, pg_timezone_names
    WHERE streamwin.time_type(s.stream, (s.options).time_column) = 'timestamp'::regtype
      AND greatest(event_time - arrived, arrived - event_time) BETWEEN '14 minutes' AND '27 hours'
      AND local - timezone('UTC', arrived) - utc_offset BETWEEN '-1 minute' AND '10 seconds'
    ORDER BY name <> 'UTC', name <> current_setting('TimeZone'), name !~ '^(A|Europe|Pacific)[a-z]*/', name
    LIMIT 1;
END;
COMMENT ON FUNCTION streamwin.find_wrong_zone IS 'internal: the finding about a local time that fits another zone';

CREATE FUNCTION streamwin.find_odd_times(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT DISTINCT ON (stream) f.*
    FROM streamwin.window_sightings(w.result) JOIN streamwin.watched_streams s USING (stream),
    LATERAL (SELECT * FROM streamwin.find_wrong_unit(
                 s, extract(epoch FROM event_time)
                    * CASE (s.options).time_unit WHEN 's' THEN 1 WHEN 'ms' THEN 1e3
                                                        WHEN 'us' THEN 1e6 WHEN 'ns' THEN 1e9 END, arrived)
             UNION ALL
             SELECT * FROM streamwin.find_wrong_zone(s, event_time, arrived)
             UNION ALL
             SELECT stream, 'rows_ahead',
                    format('A row that arrived at %s has the time %s. Rows more than max_future (%s) ahead of the clock'
                           ' do not move the watermark. Correct the writer''s clock, or lift the limit if such times are meant.',
                           date_trunc('second', arrived), event_time, (s.options).max_future),
                    format('SELECT streamwin.alter_stream(%L, max_future => NULL);', stream)
             WHERE ahead) f
    WHERE NOT ahead OR arrived > now() - interval '1 hour'
    ORDER BY stream, array_position('{wrong_unit,wrong_zone}', f.code);
END;
COMMENT ON FUNCTION streamwin.find_odd_times IS 'internal: findings about event times far from arrival times';

-- Rows that are not counted

CREATE FUNCTION streamwin.find_late_share(w streamwin.window_facts, late_rows numeric)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    WITH share AS (
        SELECT format('%s of %s rows (%s%%) came too late for a window.', late_rows, (w.status).rows_in,
                      round(100 * late_rows / (w.status).rows_in, 1)) AS sentence
        WHERE late_rows > 0 AND late_rows >= (w.status).rows_in / 100.0),
    bounds AS (
        SELECT s.stream, s.options, streamwin.whole_seconds(l.p99) AS needed
        FROM share, streamwin.watched_streams s,
             LATERAL streamwin.lateness(CASE WHEN s.stream = ANY (w.inputs) AND (s.options).time_column IS NOT NULL
                                             THEN s.stream END) l
        WHERE l.scope = 'stream' AND l.p99 > l.bound + (w.status).allowed_lateness
          AND l.p99 > (s.options).out_of_orderness)
    SELECT w.result, 'late_rows',
           format('%s Stream %s allows for %s of disorder, and 99%% of its rows need up to %s.'
                  ' A greater bound delays results by as much; on_late => ''repair'' does not.',
                  sentence, stream, (options).out_of_orderness, needed),
           format('SELECT streamwin.alter_stream(%L, out_of_orderness => %L);', stream, needed)
    FROM share, bounds
    WHERE (w.status).on_late <> 'repair'
    UNION ALL
    SELECT w.result, 'uncounted_rows',
           format('%s They are in the late table, and can still be counted.', sentence),
           format('SELECT streamwin.refresh(%L);', w.result)
    FROM share
    WHERE w.repairable AND (w.status).on_late <> 'repair' AND has_table_privilege(w.late, 'SELECT');
END;
COMMENT ON FUNCTION streamwin.find_late_share IS 'internal: findings about a window that has many late rows';

-- Without the late table, all that a window has rejected is taken to be late.
CREATE FUNCTION streamwin.find_lost_rows(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    WITH rejected AS (SELECT * FROM streamwin.rejected_rows(w.late) WHERE (w.status).rows_late > 0)
    SELECT * FROM streamwin.find_late_share(
        w, CASE WHEN has_table_privilege(w.late, 'SELECT')
                THEN (SELECT sum(rows) FROM rejected WHERE reason IN ('late', 'partly_late'))
                ELSE (w.status).rows_late END)
    UNION ALL
    SELECT f.*
    FROM rejected r, streamwin.watched_streams s,
         LATERAL (SELECT r.data -> (s.options).time_column::text) raw(value),
         streamwin.find_wrong_unit(s, CASE jsonb_typeof(value) WHEN 'number' THEN value::numeric END,
                                   r.recorded_at) f
    WHERE reason = 'no_time' AND s.stream = ANY (w.inputs)
    UNION ALL
    SELECT w.result, 'rejected_rows',
           format('%s rows of %s were not counted, the latest at %s: %s. Once you have dealt with them,'
                  ' remove them from %s.', rows, stream, date_trunc('second', recorded_at), detail, w.late),
           format('DELETE FROM %s WHERE reason = %L RETURNING *;', w.late, reason)
    FROM rejected WHERE reason IN ('no_time', 'error');
END;
COMMENT ON FUNCTION streamwin.find_lost_rows IS 'internal: findings from the late table';

-- Nothing is wrong

CREATE FUNCTION streamwin.find_next_window(w streamwin.window_facts)
RETURNS SETOF streamwin.finding
BEGIN ATOMIC
    SELECT w.result, 'ok',
           CASE WHEN (w.status).kind = 'count_window'
                THEN format('Nothing is wrong. Each key fires every %s rows.',
                            coalesce((w.status).slide_rows, (w.status).size_rows))
                WHEN (w.status).kind = 'global'
                THEN format('Nothing is wrong. A key fires when %s.',
                            concat_ws(', or ', 'a row has ' || (w.status).fire_when, 'streamwin.fire is called'))
                WHEN w.next_end IS NULL
                THEN format('Nothing is wrong. No open window has rows, and the watermark is at %s.',
                            (w.status).watermark)
                ELSE format('Nothing is wrong. Next is %s, which fires when the watermark, now at %s, reaches %s.',
                            coalesce('the window that starts at ' || w.next_start::text, 'a session'),
                            (w.status).watermark, w.next_end) END,
           NULL;
END;
COMMENT ON FUNCTION streamwin.find_next_window IS 'internal: says what a healthy window waits for';
