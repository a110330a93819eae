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
COMMENT ON EVENT TRIGGER streamwin_after_alter IS 'internal: follows or refuses DDL on streams and windows';
CREATE EVENT TRIGGER streamwin_after_drop ON sql_drop EXECUTE FUNCTION streamwin.after_drop();
ALTER EVENT TRIGGER streamwin_after_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER streamwin_after_drop IS 'internal: removes streams and windows with their tables';
