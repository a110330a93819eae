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
