--
-- Streams that keep no rows
--

CREATE FUNCTION streamwin.fdw_handler()
RETURNS fdw_handler STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_fdw_handler';
COMMENT ON FUNCTION streamwin.fdw_handler IS 'internal: the handler of the foreign-data wrapper';

CREATE FUNCTION streamwin.fdw_validator(options text[], catalog oid)
RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_fdw_validator';
COMMENT ON FUNCTION streamwin.fdw_validator IS 'internal: refuses options, of which there are none';

CREATE FOREIGN DATA WRAPPER streamwin HANDLER streamwin.fdw_handler VALIDATOR streamwin.fdw_validator;
COMMENT ON FOREIGN DATA WRAPPER streamwin IS 'passes inserted rows to windows, and keeps none';

CREATE SERVER streamwin FOREIGN DATA WRAPPER streamwin;
COMMENT ON SERVER streamwin IS 'its foreign tables are streams that keep no rows';
GRANT USAGE ON FOREIGN SERVER streamwin TO PUBLIC;
