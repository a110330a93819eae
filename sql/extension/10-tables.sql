\echo Use "CREATE EXTENSION streamwin" to load this file. \quit

CREATE SCHEMA streamwin;
COMMENT ON SCHEMA streamwin IS 'event-time windows over tables';
GRANT USAGE ON SCHEMA streamwin TO PUBLIC;

--
-- Definitions, progress and the log.  Only the C code writes these, and it
-- expects each primary key to be made of the leading bigint columns.
--

CREATE SEQUENCE streamwin.object_ids AS integer;
COMMENT ON SEQUENCE streamwin.object_ids IS 'internal: the ids of streams and windows';
CREATE SEQUENCE streamwin.blob_ids CACHE 64;
COMMENT ON SEQUENCE streamwin.blob_ids IS 'internal: the ids of blobs';
CREATE SEQUENCE streamwin.commit_numbers;
COMMENT ON SEQUENCE streamwin.commit_numbers IS 'internal: the order of the log';
SELECT pg_catalog.setval('streamwin.commit_numbers', 1);

CREATE TABLE streamwin.stream_def (
    id bigint PRIMARY KEY,
    relid regclass NOT NULL,
    upstream bigint,
    version bigint NOT NULL,
    column_names name[] NOT NULL,
    column_types regtype[] NOT NULL
);
COMMENT ON TABLE streamwin.stream_def IS 'internal: streams, and their columns by id';

CREATE TABLE streamwin.stream_options (
    stream_id bigint,
    version bigint,
    time_column name,
    time_unit text,
    timezone text,
    out_of_orderness interval,
    watermark text,
    completeness double precision,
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
    keep_rows interval,
    PRIMARY KEY (stream_id, version)
);
COMMENT ON TABLE streamwin.stream_options IS 'internal: each version of a stream''s options';

-- Not dumped, so that a restore captures and runs nothing until it is complete.
CREATE TABLE streamwin.stream_attached (
    stream_id bigint PRIMARY KEY
);
COMMENT ON TABLE streamwin.stream_attached IS 'internal: the streams that capture rows';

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
    final_floor timestamptz,
    on_late text,
    keep_results interval,
    max_emit_rate double precision,
    notify text,
    emit_every interval,
    emit_when_stalled interval,
    parallelism integer NOT NULL,
    settings text[] NOT NULL,
    paused boolean NOT NULL,
    first_commit bigint NOT NULL,
    backfill_record bytea NOT NULL,
    backfilled bigint[] NOT NULL
);
COMMENT ON TABLE streamwin.window_def IS 'internal: windows and their options';

CREATE TABLE streamwin.window_input (
    window_id bigint,
    stream_id bigint,
    columns integer[],
    PRIMARY KEY (window_id, stream_id)
);
COMMENT ON TABLE streamwin.window_input IS 'internal: the streams and columns that each window reads';

CREATE TABLE streamwin.window_progress (
    window_id bigint,
    part bigint,
    commit_number bigint NOT NULL,
    commit_offset bigint NOT NULL,
    fired_to bigint NOT NULL,
    rows_of_commit bigint,
    generation bigint,
    outputs bigint,
    longest_window bigint,
    watermark timestamptz NOT NULL,
    moved_at timestamptz NOT NULL,
    written_through timestamptz NOT NULL,
    unwritten_end timestamptz NOT NULL,
    emitted_at timestamptz NOT NULL,
    checkpoint bigint,
    checkpoint_commit bigint NOT NULL,
    checkpoint_versions integer[],
    final_before timestamptz,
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
COMMENT ON TABLE streamwin.window_progress IS 'internal: the position, checkpoint and counters of each partition of a window';

CREATE TABLE streamwin.window_tally (
    owner bigint,
    from_time bigint,
    to_time bigint NOT NULL,
    rows bigint NOT NULL,
    PRIMARY KEY (owner, from_time)
) WITH (fillfactor = 90, vacuum_truncate = off);
COMMENT ON TABLE streamwin.window_tally IS 'internal: rows by bucket of event time';

CREATE TABLE streamwin.window_repair (
    owner bigint,
    from_time bigint,
    to_time bigint NOT NULL,
    cause bigint NOT NULL,
    PRIMARY KEY (owner, from_time)
) WITH (vacuum_truncate = off);
COMMENT ON TABLE streamwin.window_repair IS 'internal: the buckets that await repair';

-- Truncation would take a lock that writers wait for.
CREATE TABLE streamwin.log_commit (
    number bigint PRIMARY KEY,
    record bytea NOT NULL
) WITH (vacuum_truncate = off);
COMMENT ON TABLE streamwin.log_commit IS 'internal: commit records';

CREATE TABLE streamwin.log_prepared (
    number bigint PRIMARY KEY,
    record bytea NOT NULL
) WITH (vacuum_truncate = off);
COMMENT ON TABLE streamwin.log_prepared IS 'internal: commit records of prepared transactions, until they are numbered';

CREATE TABLE streamwin.blob_chunk (
    blob bigint,
    number bigint,
    checksum integer,
    data bytea NOT NULL,
    PRIMARY KEY (blob, number)
) WITH (vacuum_truncate = off, toast_tuple_target = 8160);
COMMENT ON TABLE streamwin.blob_chunk IS 'internal: large transactions and checkpoints, a page at a time';
ALTER TABLE streamwin.blob_chunk ALTER data SET STORAGE PLAIN;

SELECT pg_catalog.pg_extension_config_dump('streamwin.object_ids', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.blob_ids', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.commit_numbers', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.stream_def', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.stream_options', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_def', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_input', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_progress', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_tally', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.window_repair', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.log_commit', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.log_prepared', '');
SELECT pg_catalog.pg_extension_config_dump('streamwin.blob_chunk', '');
