--
-- Several servers: publishing rows or results with their watermark.
--
-- These functions only run DDL, with the caller's rights.  Under their search
-- path a regclass prints with its schema, quoted.
--

CREATE FUNCTION streamwin.companion_name(relation regclass, suffix text)
RETURNS text STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    base record;
BEGIN
    SELECT relnamespace::regnamespace AS schema, relname || suffix AS name INTO base
    FROM pg_class WHERE oid = relation;
    IF base.name <> base.name::name::text THEN
        RAISE name_too_long USING
            MESSAGE = format('name of "%s" is too long', relation),
            DETAIL = format('It must leave room for the suffix %s.', suffix),
            HINT = 'Rename it.';
    END IF;
    RETURN format('%s.%I', base.schema, base.name);
END $$;
COMMENT ON FUNCTION streamwin.companion_name IS 'internal: the qualified name of a relation with a suffix';

CREATE FUNCTION streamwin.create_companion(relation regclass, suffix text, columns text)
RETURNS regclass STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    companion text := streamwin.companion_name(relation, suffix);
BEGIN
    EXECUTE format('CREATE TABLE %1$s (%2$s) WITH (fillfactor = 10); ALTER TABLE %1$s OWNER TO %3$s',
                   companion, columns, (SELECT relowner::regrole FROM pg_class WHERE oid = relation));
    RETURN companion::regclass;
END $$;
COMMENT ON FUNCTION streamwin.create_companion IS 'internal: makes a small table beside a relation, with the same owner';

CREATE FUNCTION streamwin.require_arguments(VARIADIC given boolean[])
RETURNS void IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (true = ALL (given)) IS NOT TRUE THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'arguments must not be null or empty',
            DETAIL = 'Neither has a meaning for this function.',
            HINT = 'Give each a value.';
    END IF;
END $$;
COMMENT ON FUNCTION streamwin.require_arguments IS 'internal: refuses missing arguments';

CREATE FUNCTION streamwin.export_watermark(name regclass)
RETURNS regclass STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    marks regclass := streamwin.create_companion(name, '_watermark', '
        streamwin_export uuid PRIMARY KEY DEFAULT gen_random_uuid(),
        watermark timestamptz NOT NULL,
        correcting boolean NOT NULL DEFAULT false');
BEGIN
    EXECUTE format('INSERT INTO %s (watermark) VALUES ($1)', marks)
    USING (SELECT w.watermark FROM streamwin.windows w WHERE w.window_name = name::text);
    RETURN marks;
END $$;
COMMENT ON FUNCTION streamwin.export_watermark IS 'internal: makes the table in which a locked window keeps its watermark';

-- Replication needs a key by which to delete one row of one server, and the
-- publication's filter may use only that key's columns.
CREATE FUNCTION streamwin.export_results(name regclass, publication name)
RETURNS void STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- In steps, because a table whose row type a view uses cannot be rewritten.
    EXECUTE format('ALTER TABLE %1$s ADD streamwin_row uuid;
                    ALTER TABLE %1$s ALTER streamwin_row SET DEFAULT gen_random_uuid();
                    UPDATE %1$s SET streamwin_row = DEFAULT;
                    ALTER TABLE %1$s ADD PRIMARY KEY (window_end, streamwin_row, is_closed), REPLICA IDENTITY DEFAULT',
                   name);
    IF (SELECT w.parallelism > 1 FROM streamwin.windows w WHERE w.window_name = name::text) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot export window "%s"', name),
            DETAIL = 'Its parallelism is more than 1.',
            HINT = 'Set it to 1 with streamwin.alter_window.';
    END IF;
    EXECUTE format('CREATE PUBLICATION %I FOR TABLE %s WHERE (is_closed), %s WITH (publish = %L)',
                   publication, name, streamwin.export_watermark(name), 'insert, update, delete');
END $$;
COMMENT ON FUNCTION streamwin.export_results IS 'internal: export_table for a window';

-- Only windows have watermarks, so the stream gets one that counts nothing.
CREATE FUNCTION streamwin.export_rows(stream regclass, publication name)
RETURNS void STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    clock text := streamwin.companion_name(stream, '_export');
BEGIN
    PERFORM streamwin.create_window(clock, streamwin.tumble('1 hour'),
                                    format('SELECT count(*) FROM %s WHERE false', stream),
                                    emit_when_stalled => NULL);
    EXECUTE format('CREATE PUBLICATION %I FOR TABLE %s, %s WITH (publish = %L, publish_via_partition_root)',
                   publication, stream, streamwin.export_watermark(clock::regclass), 'insert, update');
END $$;
COMMENT ON FUNCTION streamwin.export_rows IS 'internal: export_table for a stream';

CREATE FUNCTION streamwin.export_table(name regclass, publication name DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM streamwin.require_arguments(name IS NOT NULL);
    publication := coalesce(publication, (SELECT relname FROM pg_class WHERE oid = name));
    IF EXISTS (SELECT FROM streamwin.windows w WHERE w.window_name = name::text) THEN
        PERFORM streamwin.export_results(name, publication);
    ELSIF EXISTS (SELECT FROM streamwin.streams s WHERE s.stream_name = name::text AND s.time_column IS NOT NULL) THEN
        PERFORM streamwin.export_rows(name, publication);
    ELSE
        RAISE wrong_object_type USING
            MESSAGE = format('cannot export "%s"', name),
            DETAIL = 'It is neither a window nor a stream with a time_column.',
            HINT = 'Call streamwin.create_stream or streamwin.create_window first.';
    END IF;
END $$;
COMMENT ON FUNCTION streamwin.export_table IS 'publishes a window''s closed results, or a stream''s rows, with the watermark';
