--
-- Restore and logical replication.  This part comes after every table.
--

CREATE FUNCTION streamwin.finish_restore()
RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_finish_restore';
COMMENT ON FUNCTION streamwin.finish_restore IS 'starts restored streams and their windows, and says how many streams';
REVOKE EXECUTE ON FUNCTION streamwin.finish_restore FROM PUBLIC;

CREATE FUNCTION streamwin.guard_table()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_guard_table';
COMMENT ON FUNCTION streamwin.guard_table IS 'internal: keeps replication and ordinary roles from writing to a table';

DO $$
DECLARE
    own regclass;
BEGIN
    FOR own IN SELECT oid FROM pg_catalog.pg_class
               WHERE relnamespace = 'streamwin'::regnamespace AND relkind = 'r'
    LOOP
        EXECUTE pg_catalog.format(
            'CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON %1$s'
            ' FOR EACH ROW EXECUTE FUNCTION streamwin.guard_table();'
            ' ALTER TABLE %1$s ENABLE ALWAYS TRIGGER guard;'
            ' REVOKE ALL ON %1$s FROM PUBLIC', own);
    END LOOP;
END
$$;
