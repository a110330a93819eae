--
-- Several servers: making a stream of what others have exported.
--
-- Each subscription is a source.  Its row of the watermark table is updated by
-- replication, in order with its rows, and a trigger makes that a heartbeat.
--

CREATE FUNCTION streamwin.subscription_name()
RETURNS text STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_subscription_name';
COMMENT ON FUNCTION streamwin.subscription_name IS 'the subscription that this process applies, or NULL';

CREATE FUNCTION streamwin.capture_result(oid, anyelement, deleted boolean, corrects boolean)
RETURNS boolean STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'streamwin_capture_result';
COMMENT ON FUNCTION streamwin.capture_result IS 'internal: logs an imported result, or a correction to one';

-- Until a source has started, its two tables are not in step, and every deletion
-- is taken for a correction.
CREATE FUNCTION streamwin.is_correction(marks regclass, window_end timestamptz, deleted boolean)
RETURNS boolean STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark record;
BEGIN
    IF streamwin.subscription_name() IS NULL THEN
        RETURN false;
    END IF;
    EXECUTE format('SELECT watermark, correcting FROM %s WHERE source = $1 AND started', marks)
    INTO mark USING streamwin.subscription_name();
    RETURN coalesce(CASE WHEN deleted THEN mark.correcting ELSE window_end <= mark.watermark END, deleted);
END $$;
COMMENT ON FUNCTION streamwin.is_correction IS 'internal: tells a corrected result from a new one, and from retention';

-- The argument is the suffix by which the table's name differs from its stream's.
CREATE FUNCTION streamwin.pass_watermark()
RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM streamwin.advance_watermark(
        format('%I.%I', TG_TABLE_SCHEMA, left(TG_TABLE_NAME, -length(TG_ARGV[0])))::regclass,
        NEW.watermark, to_jsonb(NEW) ->> 'source');
    RETURN NULL;
END $$;
COMMENT ON FUNCTION streamwin.pass_watermark IS 'internal: turns a replicated watermark into a heartbeat';

CREATE FUNCTION streamwin.put_trigger(name text, event text, relation regclass, condition text, action text)
RETURNS void STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER %1$I AFTER %2$s ON %3$s FOR EACH ROW WHEN (%4$s) EXECUTE FUNCTION %5$s;
                    ALTER TABLE %3$s ENABLE ALWAYS TRIGGER %1$I', name, event, relation, condition, action);
END $$;
COMMENT ON FUNCTION streamwin.put_trigger IS 'internal: creates or replaces a trigger that replication fires too';

CREATE FUNCTION streamwin.import_watermarks(stream regclass, suffix text, sources text[])
RETURNS regclass STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    marks regclass := streamwin.create_companion(stream, suffix, '
        streamwin_export uuid PRIMARY KEY,
        source text NOT NULL UNIQUE DEFAULT streamwin.subscription_name(),
        watermark timestamptz NOT NULL,
        correcting boolean NOT NULL,
        started boolean NOT NULL DEFAULT false');
BEGIN
    -- A row that belongs to no source would hold the watermark for ever.
    EXECUTE format('ALTER TABLE %s ADD streamwin_source text NOT NULL DEFAULT streamwin.subscription_name()', stream);
    PERFORM streamwin.alter_stream(stream, source_column => 'streamwin_source', sources => sources,
                                   watermark => 'NULL::timestamptz', completeness => NULL);
    PERFORM streamwin.put_trigger('streamwin_heartbeat', 'UPDATE', marks, 'NEW.started AND NOT NEW.correcting',
                                  format('streamwin.pass_watermark(%L)', suffix));
    RETURN marks;
END $$;
COMMENT ON FUNCTION streamwin.import_watermarks IS 'internal: leaves a stream''s watermarks to its subscriptions';

-- The stream's insert trigger is replaced by one that knows corrections.
CREATE FUNCTION streamwin.import_results(stream regclass, sources text[])
RETURNS void STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    marks regclass;
    on_insert text;
    condition text := 'streamwin.capture_result(%1$s.tableoid, %1$s.*, %2$L,'
                      ' streamwin.is_correction(%3$L, %1$s.window_end, %2$L))';
BEGIN
    EXECUTE format($ddl$
        ALTER TABLE %1$s
            ADD IF NOT EXISTS is_closed boolean,
            ADD streamwin_row uuid,
            ADD streamwin_time timestamptz GENERATED ALWAYS AS
                ((window_end AT TIME ZONE 'UTC' - interval '1 microsecond') AT TIME ZONE 'UTC') STORED,
            ADD PRIMARY KEY (window_end, streamwin_row);
        CREATE INDEX ON %1$s (streamwin_time)$ddl$, stream);
    PERFORM streamwin.create_stream(stream, 'streamwin_time');
    marks := streamwin.import_watermarks(stream, '_watermark', sources);

    SELECT tgname INTO STRICT on_insert FROM pg_trigger WHERE tgrelid = stream AND tgname ~ '^streamwin_insert_\d+$';
    PERFORM streamwin.put_trigger(on_insert, 'INSERT', stream,
                                  format(condition, 'NEW', false, marks), 'streamwin.capture_trigger()');
    PERFORM streamwin.put_trigger(replace(on_insert, 'insert', 'delete'), 'DELETE', stream,
                                  format(condition, 'OLD', true, marks), 'streamwin.capture_trigger()');
END $$;
COMMENT ON FUNCTION streamwin.import_results IS 'internal: import_table for windows'' results';

CREATE FUNCTION streamwin.import_table(name regclass, sources text[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM streamwin.require_arguments(name IS NOT NULL, cardinality(sources) > 0, array_position(sources, NULL) IS NULL);
    IF EXISTS (SELECT FROM streamwin.streams s WHERE s.stream_name = name::text) THEN
        PERFORM streamwin.import_watermarks(name, '_export_watermark', sources);
    ELSIF EXISTS (SELECT FROM pg_attribute
                  WHERE attrelid = name AND attname = 'window_end' AND atttypid = 'timestamptz'::regtype) THEN
        PERFORM streamwin.import_results(name, sources);
    ELSE
        RAISE wrong_object_type USING
            MESSAGE = format('cannot import into "%s"', name),
            DETAIL = 'It is not a stream, and has no column window_end of type timestamptz.',
            HINT = 'For rows, call streamwin.create_stream first. For results, give it the window''s columns.';
    END IF;
END $$;
COMMENT ON FUNCTION streamwin.import_table IS 'makes an empty table a stream of what the named subscriptions will bring';

CREATE FUNCTION streamwin.imported_watermarks(stream regclass)
RETURNS regclass STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    marks regclass;
BEGIN
    SELECT m.oid INTO marks
    FROM pg_class s
    JOIN pg_class m ON (m.relnamespace, m.relowner) = (s.relnamespace, s.relowner)
                   AND m.relname IN (s.relname || '_watermark', s.relname || '_export_watermark')
    JOIN pg_trigger t ON t.tgrelid = m.oid AND t.tgname = 'streamwin_heartbeat'
    WHERE s.oid = stream;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = format('"%s" is not imported', stream),
            DETAIL = 'It has no table of its sources'' watermarks.',
            HINT = 'Call streamwin.import_table first.';
    END IF;
    RETURN marks;
END $$;
COMMENT ON FUNCTION streamwin.imported_watermarks IS 'internal: the watermark table of an imported stream';

-- A subscription copies each table in a transaction of its own, so a watermark
-- can come before its rows.  Watermarks count only once both tables are ready.
CREATE FUNCTION streamwin.start_import(name regclass, timeout interval DEFAULT '1 minute')
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    marks regclass := streamwin.imported_watermarks(name);
    expected text[] := (SELECT s.sources FROM streamwin.streams s WHERE s.stream_name = name::text);
    deadline timestamptz := clock_timestamp() + timeout;
    waiting text;
BEGIN
    LOOP
        SELECT string_agg(source, ', ') INTO waiting FROM unnest(expected) source
        WHERE 2 > (SELECT count(*) FROM pg_subscription s JOIN pg_subscription_rel r ON r.srsubid = s.oid
                   WHERE s.subname = source AND r.srrelid IN (name, marks) AND r.srsubstate = 'r');
        EXIT WHEN waiting IS NULL;
        IF clock_timestamp() > deadline THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('could not start importing into "%s"', name),
                DETAIL = format('These subscriptions do not exist or have not finished copying: %s.', waiting),
                HINT = 'Look for replication errors in the server log, or call it again later.';
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
    EXECUTE format('UPDATE %s SET started = true WHERE source = ANY ($1)', marks) USING expected;
END $$;
COMMENT ON FUNCTION streamwin.start_import IS 'waits for the subscriptions'' first copy, and then lets their watermarks count';
