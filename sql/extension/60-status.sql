--
-- Status.  A role sees the objects that it can read, and pg_monitor sees all.
--

CREATE FUNCTION streamwin.open_rows(name regclass)
RETURNS SETOF record STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_open_rows';
COMMENT ON FUNCTION streamwin.open_rows IS 'internal: the open windows of a live view';

CREATE FUNCTION streamwin.window_sources(name regclass)
RETURNS TABLE (stream regclass, source text, watermark timestamptz, state text, silent_for interval)
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_sources';
COMMENT ON FUNCTION streamwin.window_sources IS 'internal: one window''s rows of the sources view';

CREATE FUNCTION streamwin.backlog_rows(name regclass)
RETURNS bigint STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_backlog_rows';
COMMENT ON FUNCTION streamwin.backlog_rows IS 'internal: the committed rows that a window has yet to consume';

CREATE FUNCTION streamwin.backfill_rows(record bytea)
RETURNS bigint IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_backfill_rows';
COMMENT ON FUNCTION streamwin.backfill_rows IS 'internal: the rows that a window began with';

CREATE VIEW streamwin.streams WITH (security_barrier) AS
SELECT s.relid::text AS stream_name, o.time_column, pg_catalog.lower(o.time_unit) AS time_unit,
       o.timezone, o.out_of_orderness,
       o.watermark, o.completeness, o.source_column, o.sources, o.idle_timeout, o.idle_advance,
       o.max_drift, o.max_lag, o.max_future, o.wait_for_writers, o.columns,
       pg_catalog.lower(o.on_update) AS on_update, o.keep_rows
FROM streamwin.stream_def s
JOIN streamwin.stream_options o ON o.stream_id = s.id AND o.version = s.version
WHERE s.upstream IS NULL
  AND (pg_catalog.has_table_privilege(s.relid::oid, 'SELECT') OR pg_catalog.pg_has_role('pg_monitor', 'USAGE'));
COMMENT ON VIEW streamwin.streams IS 'streams and their options';

CREATE VIEW streamwin.windows WITH (security_barrier) AS
SELECT w.result::text AS window_name,
       CASE WHEN EXISTS (SELECT FROM streamwin.window_input i
                         WHERE i.window_id = w.id
                           AND i.stream_id NOT IN (SELECT stream_id FROM streamwin.stream_attached))
            THEN 'restoring'
            WHEN w.paused THEN 'paused'
            ELSE coalesce(p.trouble, 'running') END AS state,
       p.watermark,
       CASE WHEN pg_catalog.isfinite(p.watermark) THEN pg_catalog.statement_timestamp() - p.watermark END AS watermark_lag,
       p.rows_in, p.rows_late, p.rows_out,
       streamwin.backlog_rows(w.result) AS backlog_rows,
       CASE WHEN p.commit_number = w.first_commit
            THEN p.rows_in::float8 / nullif(streamwin.backfill_rows(w.backfill_record), 0) END AS backfill_progress,
       p.state_bytes, p.spill_bytes, p.checkpoint_at,
       pg_catalog.statement_timestamp() - p.checkpoint_at AS checkpoint_age,
       p.checkpoint_duration, p.restarts,
       -- An error can quote the window's data.
       CASE WHEN pg_catalog.pg_has_role(c.relowner, 'USAGE') THEN p.last_error END AS last_error,
       w.kind, w.size, w.slide, w.origin, w.timezone, w.size_rows, w.slide_rows, w.fire_when, w.ttl,
       w.key, w.allowed_lateness, pg_catalog.lower(w.on_late) AS on_late,
       w.keep_results, w.max_emit_rate, w.notify, w.emit_every, w.emit_when_stalled, w.parallelism,
       w.query::text AS query_view
FROM streamwin.window_def w
JOIN pg_catalog.pg_class c ON c.oid = w.result::oid
CROSS JOIN LATERAL (
    SELECT max(trouble) AS trouble, max(last_error) AS last_error, min(watermark) AS watermark,
           min(commit_number) AS commit_number, coalesce(min(rows_in), 0) AS rows_in,
           coalesce(sum(rows_late), 0)::bigint AS rows_late,
           coalesce(sum(rows_out), 0)::bigint AS rows_out,
           coalesce(sum(state_bytes), 0)::bigint AS state_bytes,
           coalesce(sum(spill_bytes), 0)::bigint AS spill_bytes,
           min(checkpoint_at) AS checkpoint_at,
           max(checkpoint_duration) * interval '1 microsecond' AS checkpoint_duration,
           coalesce(sum(restarts), 0)::bigint AS restarts
    FROM streamwin.window_progress WHERE window_id = w.id) p
WHERE pg_catalog.has_table_privilege(c.oid, 'SELECT') OR pg_catalog.pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW streamwin.windows IS 'windows, with their state, counters and options';

CREATE VIEW streamwin.sources WITH (security_barrier) AS
SELECT w.result::text AS window_name, s.stream::text AS stream_name, s.source, s.watermark, s.state,
       s.silent_for
FROM streamwin.window_def w, LATERAL streamwin.window_sources(w.result) s;
COMMENT ON VIEW streamwin.sources IS 'the watermark and state of each source of each window';

GRANT SELECT ON streamwin.streams, streamwin.windows, streamwin.sources TO PUBLIC;
