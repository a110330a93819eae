--
-- Workers
--

CREATE FUNCTION streamwin.lanes()
RETURNS TABLE (database oid, lane integer, pid integer, state text, started_at timestamptz, blocked_on oid)
LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_lanes';
COMMENT ON FUNCTION streamwin.lanes IS 'internal: the rows of the workers view';

CREATE VIEW streamwin.workers AS
SELECT d.datname AS database, l.lane, l.pid, l.state, l.started_at,
       CASE WHEN a.state = 'active' THEN a.query ELSE a.state END AS activity,
       CASE WHEN d.datname = pg_catalog.current_database() THEN l.blocked_on::regclass::text END AS blocked_on
FROM streamwin.lanes() l
JOIN pg_catalog.pg_database d ON d.oid = l.database
LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid;
COMMENT ON VIEW streamwin.workers IS 'workers, and databases that are waiting for one';

GRANT SELECT ON streamwin.workers TO PUBLIC;
