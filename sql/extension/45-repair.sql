--
-- Changing and recomputing windows
--

CREATE FUNCTION streamwin.alter_window(
    name regclass,
    query text DEFAULT streamwin.unchanged(NULL::text),
    allowed_lateness interval DEFAULT streamwin.unchanged(NULL::interval),
    on_late text DEFAULT streamwin.unchanged(NULL::text),
    key text DEFAULT streamwin.unchanged(NULL::text),
    emit_every interval DEFAULT streamwin.unchanged(NULL::interval),
    emit_when_stalled interval DEFAULT streamwin.unchanged(NULL::interval),
    keep_results interval DEFAULT streamwin.unchanged(NULL::interval),
    max_emit_rate double precision DEFAULT streamwin.unchanged(NULL::double precision),
    notify text DEFAULT streamwin.unchanged(NULL::text),
    parallelism integer DEFAULT streamwin.unchanged(NULL::integer))
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_alter_window';
COMMENT ON FUNCTION streamwin.alter_window IS 'changes the options that are given, or the query';

CREATE FUNCTION streamwin.refresh(
    name regclass,
    from_time timestamptz DEFAULT '-infinity',
    to_time timestamptz DEFAULT 'infinity',
    force boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_refresh';
COMMENT ON FUNCTION streamwin.refresh IS 'recomputes the final windows that overlap a range, from the table';

CREATE FUNCTION streamwin.verify(
    name regclass,
    from_time timestamptz DEFAULT '-infinity',
    to_time timestamptz DEFAULT 'infinity')
RETURNS TABLE (window_start timestamptz, window_end timestamptz, difference text, data jsonb)
STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_verify';
COMMENT ON FUNCTION streamwin.verify IS 'the rows in which closed results differ from what the table gives';
