--
-- Windows
--

CREATE FUNCTION streamwin.create_window(
    name text,
    spec streamwin.window_spec,
    query text,
    allowed_lateness interval DEFAULT '0',
    on_late text DEFAULT 'record',
    key text DEFAULT NULL,
    emit_every interval DEFAULT NULL,
    emit_when_stalled interval DEFAULT '10 seconds',
    backfill boolean DEFAULT true,
    keep_results interval DEFAULT NULL,
    max_emit_rate double precision DEFAULT NULL,
    notify text DEFAULT NULL,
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
