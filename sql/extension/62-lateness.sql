--
-- Disorder
--

CREATE FUNCTION streamwin.lateness(stream regclass)
RETURNS TABLE (scope text, source text, rows bigint, out_of_order bigint,
               p50 interval, p95 interval, p99 interval, max interval, bound interval)
STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_lateness';
COMMENT ON FUNCTION streamwin.lateness IS 'the out_of_orderness that shares of a stream''s rows need, overall and per source';
