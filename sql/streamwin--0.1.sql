\echo Use "CREATE EXTENSION streamwin" to load this file. \quit

CREATE SCHEMA streamwin;
GRANT USAGE ON SCHEMA streamwin TO PUBLIC;

--
-- Definitions, progress and the log.  Only the C code writes these, and it
-- expects each primary key to be made of the leading bigint columns.
--

CREATE SEQUENCE streamwin.object_ids AS integer;
CREATE SEQUENCE streamwin.blob_ids CACHE 64;
CREATE SEQUENCE streamwin.commit_numbers;
SELECT pg_catalog.setval('streamwin.commit_numbers', 1);

CREATE TABLE streamwin.stream_def (
    id bigint PRIMARY KEY,
    relid regclass NOT NULL,
    upstream bigint,
    version bigint NOT NULL,
    column_names name[] NOT NULL,
    column_types regtype[] NOT NULL
);

CREATE TABLE streamwin.stream_options (
    stream_id bigint,
    version bigint,
    time_column name,
    time_unit text,
    timezone text,
    out_of_orderness interval,
    watermark text,
    source_column name,
    sources text[],
    idle_timeout interval,
    idle_advance boolean,
    max_drift interval,
    max_lag interval,
    max_future interval,
    wait_for_writers interval,
    columns name[],
    on_update text,
    PRIMARY KEY (stream_id, version)
);

-- Not dumped, so that a restore captures and runs nothing until it is complete.
CREATE TABLE streamwin.stream_attached (
    stream_id bigint PRIMARY KEY
);

CREATE TABLE streamwin.window_def (
    id bigint PRIMARY KEY,
    result regclass NOT NULL,
    late regclass NOT NULL,
    live regclass NOT NULL,
    query regclass NOT NULL,
    kind text NOT NULL,
    size interval,
    slide interval,
    origin timestamptz,
    timezone text,
    size_rows bigint,
    slide_rows bigint,
    fire_when text,
    ttl interval,
    key text,
    allowed_lateness interval,
    emit_every interval,
    emit_when_stalled interval,
    parallelism integer NOT NULL,
    settings text[] NOT NULL,
    paused boolean NOT NULL,
    first_commit bigint NOT NULL,
    backfill_record bytea NOT NULL,
    backfilled bigint[] NOT NULL
);

CREATE TABLE streamwin.window_input (
    window_id bigint,
    stream_id bigint,
    columns integer[],
    PRIMARY KEY (window_id, stream_id)
);

CREATE TABLE streamwin.window_progress (
    window_id bigint,
    part bigint,
    commit_number bigint NOT NULL,
    commit_offset bigint NOT NULL,
    fired_to bigint NOT NULL,
    rows_of_commit bigint,
    outputs bigint,
    watermark timestamptz NOT NULL,
    moved_at timestamptz NOT NULL,
    written_through timestamptz NOT NULL,
    unwritten_end timestamptz NOT NULL,
    emitted_at timestamptz NOT NULL,
    checkpoint bigint,
    checkpoint_commit bigint NOT NULL,
    checkpoint_at timestamptz,
    checkpoint_duration bigint,
    rows_in bigint,
    rows_late bigint,
    rows_out bigint,
    state_bytes bigint,
    spill_bytes bigint,
    restarts bigint,
    trouble text,
    last_error text,
    PRIMARY KEY (window_id, part)
) WITH (fillfactor = 20, vacuum_truncate = off);

-- Truncation would take a lock that writers wait for.
CREATE TABLE streamwin.log_commit (
    number bigint PRIMARY KEY,
    record bytea NOT NULL
) WITH (vacuum_truncate = off);

CREATE TABLE streamwin.log_prepared (
    number bigint PRIMARY KEY,
    record bytea NOT NULL
) WITH (vacuum_truncate = off);

CREATE TABLE streamwin.blob_chunk (
    blob bigint,
    number bigint,
    checksum integer,
    data bytea NOT NULL,
    PRIMARY KEY (blob, number)
) WITH (vacuum_truncate = off, toast_tuple_target = 8160);
ALTER TABLE streamwin.blob_chunk ALTER data SET STORAGE PLAIN;

SELECT pg_catalog.pg_extension_config_dump('streamwin.object_ids', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.blob_ids', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.commit_numbers', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.stream_def', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.stream_options', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_def', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_input', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_progress', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.log_commit', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.log_prepared', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.blob_chunk', '');

--
-- Streams
--

CREATE FUNCTION streamwin.create_stream(
    stream regclass,
    time_column name,
    time_unit text DEFAULT NULL,
    timezone text DEFAULT NULL,
    out_of_orderness interval DEFAULT '5 seconds',
    watermark text DEFAULT NULL,
    source_column name DEFAULT NULL,
    sources text[] DEFAULT NULL,
    idle_timeout interval DEFAULT NULL,
    idle_advance boolean DEFAULT false,
    max_drift interval DEFAULT NULL,
    max_lag interval DEFAULT NULL,
    max_future interval DEFAULT '5 minutes',
    wait_for_writers interval DEFAULT '1 minute',
    columns name[] DEFAULT NULL,
    on_update text DEFAULT 'error')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_create_stream';
COMMENT ON FUNCTION streamwin.create_stream IS 'makes a table a stream';

CREATE FUNCTION streamwin.unchanged(anyelement)
RETURNS anyelement LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_unchanged';
COMMENT ON FUNCTION streamwin.unchanged IS 'internal: stands for an option that was left out';

CREATE FUNCTION streamwin.alter_stream(
    stream regclass,
    time_column name DEFAULT streamwin.unchanged(NULL::name),
    time_unit text DEFAULT streamwin.unchanged(NULL::text),
    timezone text DEFAULT streamwin.unchanged(NULL::text),
    out_of_orderness interval DEFAULT streamwin.unchanged(NULL::interval),
    watermark text DEFAULT streamwin.unchanged(NULL::text),
    source_column name DEFAULT streamwin.unchanged(NULL::name),
    sources text[] DEFAULT streamwin.unchanged(NULL::text[]),
    idle_timeout interval DEFAULT streamwin.unchanged(NULL::interval),
    idle_advance boolean DEFAULT streamwin.unchanged(NULL::boolean),
    max_drift interval DEFAULT streamwin.unchanged(NULL::interval),
    max_lag interval DEFAULT streamwin.unchanged(NULL::interval),
    max_future interval DEFAULT streamwin.unchanged(NULL::interval),
    wait_for_writers interval DEFAULT streamwin.unchanged(NULL::interval),
    columns name[] DEFAULT streamwin.unchanged(NULL::name[]),
    on_update text DEFAULT streamwin.unchanged(NULL::text))
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_alter_stream';
COMMENT ON FUNCTION streamwin.alter_stream IS 'changes the options that are given, from this commit on';

CREATE FUNCTION streamwin.drop_stream(stream regclass)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_drop_stream';
COMMENT ON FUNCTION streamwin.drop_stream IS 'makes a stream a plain table again';

CREATE FUNCTION streamwin.advance_watermark(stream regclass, to_time timestamptz, source text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_advance_watermark';
COMMENT ON FUNCTION streamwin.advance_watermark IS 'raises the watermark of one source, or of all';

CREATE FUNCTION streamwin.mark_idle(stream regclass, source text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_mark_idle';
COMMENT ON FUNCTION streamwin.mark_idle IS 'stops one source, or all, from holding the watermark';

--
-- Window specifications
--

CREATE TYPE streamwin.window_spec AS (
    kind text,
    size interval,
    slide interval,
    origin timestamptz,
    timezone text,
    size_rows bigint,
    slide_rows bigint,
    fire_when text,
    ttl interval
);
COMMENT ON TYPE streamwin.window_spec IS 'how create_window cuts a stream into windows';

CREATE FUNCTION streamwin.tumble(size interval, origin timestamptz DEFAULT NULL, timezone text DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('tumble', size, NULL, origin, timezone, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.tumble IS 'windows of one size, end to end';

CREATE FUNCTION streamwin.hop(size interval, slide interval, origin timestamptz DEFAULT NULL, timezone text DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('hop', size, slide, origin, timezone, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.hop IS 'windows of one size, one starting every slide';

CREATE FUNCTION streamwin.cumulate(size interval, step interval, origin timestamptz DEFAULT NULL, timezone text DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('cumulate', size, step, origin, timezone, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.cumulate IS 'windows with one start that grow by a step up to a size';

CREATE FUNCTION streamwin.session(gap interval)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('session', gap, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.session IS 'per key, rows no more than a gap apart';

CREATE FUNCTION streamwin.count_window(size bigint, slide bigint DEFAULT NULL, ttl interval DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('count_window', NULL, NULL, NULL, NULL, size, slide, NULL, ttl)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.count_window IS 'per key, the last size rows, every slide rows';

CREATE FUNCTION streamwin.global(fire_when text DEFAULT NULL, ttl interval DEFAULT NULL)
RETURNS streamwin.window_spec IMMUTABLE PARALLEL SAFE
RETURN ('global', NULL, NULL, NULL, NULL, NULL, NULL, fire_when, ttl)::streamwin.window_spec;
COMMENT ON FUNCTION streamwin.global IS 'per key, all rows until one satisfies a condition';

--
-- Windows
--

CREATE FUNCTION streamwin.create_window(
    name text,
    spec streamwin.window_spec,
    query text,
    allowed_lateness interval DEFAULT '0',
    key text DEFAULT NULL,
    emit_every interval DEFAULT NULL,
    emit_when_stalled interval DEFAULT '10 seconds',
    backfill boolean DEFAULT true,
    parallelism integer DEFAULT 1)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_create_window';
COMMENT ON FUNCTION streamwin.create_window IS 'runs a query on each window, into the table name';

CREATE FUNCTION streamwin.pause_window(name regclass)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_pause_window';
COMMENT ON FUNCTION streamwin.pause_window IS 'stops a window; its input is kept';

CREATE FUNCTION streamwin.resume_window(name regclass)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_resume_window';
COMMENT ON FUNCTION streamwin.resume_window IS 'lets a paused window go on where it stopped';

CREATE FUNCTION streamwin.drop_window(name regclass, drop_tables boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_drop_window';
COMMENT ON FUNCTION streamwin.drop_window IS 'removes a window, and optionally its result and late tables';

CREATE FUNCTION streamwin.fire(name regclass)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_fire';
COMMENT ON FUNCTION streamwin.fire IS 'fires every key of a global window';

CREATE FUNCTION streamwin.sync(timeout interval DEFAULT '1 minute')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_sync';
COMMENT ON FUNCTION streamwin.sync IS 'waits until all that has committed shows in the results';

CREATE FUNCTION streamwin.explain(name regclass)
RETURNS text STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_explain';
COMMENT ON FUNCTION streamwin.explain IS 'says how a window''s query runs, and why';

--
-- For use in window queries
--

CREATE FUNCTION streamwin.window_start()
RETURNS timestamptz STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_start';
COMMENT ON FUNCTION streamwin.window_start IS 'the start of the window that is being fired';

CREATE FUNCTION streamwin.window_end()
RETURNS timestamptz STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_end';
COMMENT ON FUNCTION streamwin.window_end IS 'the end of the window that is being fired';

CREATE FUNCTION streamwin.first_step(internal, anyelement, "any")
RETURNS internal IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_first_step';
COMMENT ON FUNCTION streamwin.first_step IS 'internal: transition function of first';

CREATE FUNCTION streamwin.last_step(internal, anyelement, "any")
RETURNS internal IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_last_step';
COMMENT ON FUNCTION streamwin.last_step IS 'internal: transition function of last';

CREATE FUNCTION streamwin.pick_final(internal, anyelement, "any")
RETURNS anyelement IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_pick_final';
COMMENT ON FUNCTION streamwin.pick_final IS 'internal: final function of first and last';

CREATE AGGREGATE streamwin.first(value anyelement, "time" "any") (
    SFUNC = streamwin.first_step, STYPE = internal, FINALFUNC = streamwin.pick_final, FINALFUNC_EXTRA);
COMMENT ON AGGREGATE streamwin.first(anyelement, "any") IS 'the value with the least time; ties go to the first arrival';

CREATE AGGREGATE streamwin.last(value anyelement, "time" "any") (
    SFUNC = streamwin.last_step, STYPE = internal, FINALFUNC = streamwin.pick_final, FINALFUNC_EXTRA);
COMMENT ON AGGREGATE streamwin.last(anyelement, "any") IS 'the value with the greatest time; ties go to the last arrival';

CREATE FUNCTION streamwin.exact_variance(n bigint, sum numeric, sum_of_squares numeric, sample boolean, root boolean)
RETURNS numeric IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_exact_variance';
COMMENT ON FUNCTION streamwin.exact_variance IS 'internal: finishes an incremental variance or standard deviation';

--
-- Status.  A role sees the objects that it can read, and pg_monitor sees all.
--

CREATE FUNCTION streamwin.open_rows(result anyelement)
RETURNS SETOF anyelement STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_open_rows';
COMMENT ON FUNCTION streamwin.open_rows IS 'internal: the open windows of a live view';

CREATE FUNCTION streamwin.window_sources(name regclass)
RETURNS TABLE (stream regclass, source text, watermark timestamptz, state text)
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_window_sources';
COMMENT ON FUNCTION streamwin.window_sources IS 'internal: one window''s rows of the sources view';

CREATE FUNCTION streamwin.backlog_rows(name regclass)
RETURNS bigint STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_backlog_rows';
COMMENT ON FUNCTION streamwin.backlog_rows IS 'internal: the committed rows that a window has yet to consume';

CREATE VIEW streamwin.streams WITH (security_barrier) AS
SELECT s.relid::text AS stream_name, o.time_column, o.time_unit, o.timezone, o.out_of_orderness,
       o.watermark, o.source_column, o.sources, o.idle_timeout, o.idle_advance, o.max_drift, o.max_lag,
       o.max_future, o.wait_for_writers, o.columns, pg_catalog.lower(o.on_update) AS on_update
FROM streamwin.stream_def s
JOIN streamwin.stream_options o ON o.stream_id = s.id AND o.version = s.version
WHERE s.upstream IS NULL
  AND (pg_catalog.has_table_privilege(s.relid::oid, 'SELECT') OR pg_catalog.pg_has_role('pg_monitor', 'USAGE'));
COMMENT ON VIEW streamwin.streams IS 'streams and their options';

CREATE VIEW streamwin.windows WITH (security_barrier) AS
SELECT w.result::text AS window_name,
       CASE WHEN w.paused THEN 'paused' ELSE coalesce(p.trouble, 'running') END AS state,
       p.watermark, p.rows_in, p.rows_late, p.rows_out,
       streamwin.backlog_rows(w.result) AS backlog_rows,
       p.state_bytes, p.spill_bytes, p.checkpoint_at, p.checkpoint_duration, p.restarts,
       -- An error can quote the window's data.
       CASE WHEN pg_catalog.pg_has_role(c.relowner, 'USAGE') THEN p.last_error END AS last_error,
       w.kind, w.size, w.slide, w.origin, w.timezone, w.size_rows, w.slide_rows, w.fire_when, w.ttl,
       w.key, w.allowed_lateness, w.emit_every, w.emit_when_stalled, w.parallelism,
       w.query::text AS query_view
FROM streamwin.window_def w
JOIN pg_catalog.pg_class c ON c.oid = w.result::oid
CROSS JOIN LATERAL (
    SELECT max(trouble) AS trouble, max(last_error) AS last_error, min(watermark) AS watermark,
           coalesce(min(rows_in), 0) AS rows_in,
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
SELECT w.result::text AS window_name, s.stream::text AS stream_name, s.source, s.watermark, s.state
FROM streamwin.window_def w, LATERAL streamwin.window_sources(w.result) s;
COMMENT ON VIEW streamwin.sources IS 'the watermark and state of each source of each window';

GRANT SELECT ON streamwin.streams, streamwin.windows, streamwin.sources TO PUBLIC;

--
-- Capture, and following DDL
--

CREATE FUNCTION streamwin.capture_support(internal)
RETURNS internal LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_capture_support';
COMMENT ON FUNCTION streamwin.capture_support IS 'internal: planner support for capture';

CREATE FUNCTION streamwin.capture(oid, anyelement)
RETURNS boolean SUPPORT streamwin.capture_support LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_capture';
COMMENT ON FUNCTION streamwin.capture IS 'internal: logs a row inserted into a stream';

CREATE FUNCTION streamwin.capture_update(oid, anyelement, anyelement)
RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_capture_update';
COMMENT ON FUNCTION streamwin.capture_update IS 'internal: applies a stream''s on_update';

CREATE FUNCTION streamwin.capture_delete(oid, anyelement, tid)
RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_capture_delete';
COMMENT ON FUNCTION streamwin.capture_delete IS 'internal: notices a row that moves between partitions';

CREATE FUNCTION streamwin.capture_trigger()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_capture_trigger';
COMMENT ON FUNCTION streamwin.capture_trigger IS 'internal: the function of triggers that work in their condition';

CREATE FUNCTION streamwin.after_alter()
RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_after_alter';
COMMENT ON FUNCTION streamwin.after_alter IS 'internal: follows changes to a stream''s columns';

CREATE FUNCTION streamwin.after_drop()
RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_after_drop';
COMMENT ON FUNCTION streamwin.after_drop IS 'internal: removes streams and windows with their tables';

CREATE EVENT TRIGGER streamwin_after_alter ON ddl_command_end EXECUTE FUNCTION streamwin.after_alter();
ALTER EVENT TRIGGER streamwin_after_alter ENABLE ALWAYS;
CREATE EVENT TRIGGER streamwin_after_drop ON sql_drop EXECUTE FUNCTION streamwin.after_drop();
ALTER EVENT TRIGGER streamwin_after_drop ENABLE ALWAYS;
