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
    completeness double precision DEFAULT NULL,
    source_column name DEFAULT NULL,
    sources text[] DEFAULT NULL,
    idle_timeout interval DEFAULT NULL,
    idle_advance boolean DEFAULT false,
    max_drift interval DEFAULT NULL,
    max_lag interval DEFAULT NULL,
    max_future interval DEFAULT '5 minutes',
    wait_for_writers interval DEFAULT '1 minute',
    columns name[] DEFAULT NULL,
    on_update text DEFAULT 'repair',
    keep_rows interval DEFAULT NULL)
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
    completeness double precision DEFAULT streamwin.unchanged(NULL::double precision),
    source_column name DEFAULT streamwin.unchanged(NULL::name),
    sources text[] DEFAULT streamwin.unchanged(NULL::text[]),
    idle_timeout interval DEFAULT streamwin.unchanged(NULL::interval),
    idle_advance boolean DEFAULT streamwin.unchanged(NULL::boolean),
    max_drift interval DEFAULT streamwin.unchanged(NULL::interval),
    max_lag interval DEFAULT streamwin.unchanged(NULL::interval),
    max_future interval DEFAULT streamwin.unchanged(NULL::interval),
    wait_for_writers interval DEFAULT streamwin.unchanged(NULL::interval),
    columns name[] DEFAULT streamwin.unchanged(NULL::name[]),
    on_update text DEFAULT streamwin.unchanged(NULL::text),
    keep_rows interval DEFAULT streamwin.unchanged(NULL::interval))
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
