--
-- Several servers: spreading one table over shards.
--
-- A shard that gets no rows has no watermark of its own.  The greatest of the
-- shards' watermarks is what one server would have had, so the coordinator
-- publishes that, and the shards subscribe to it.  Nothing waits for a shard
-- that is down, and wait_for_writers on each shard protects rows in flight.
--

-- The arguments are the schema and name of the table to raise.
CREATE FUNCTION streamwin.raise_watermark()
RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('UPDATE %I.%I SET watermark = $1 WHERE watermark < $1', TG_ARGV[0], TG_ARGV[1])
    USING NEW.watermark;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION streamwin.raise_watermark IS 'internal: keeps the greatest of the shards'' watermarks';

CREATE FUNCTION streamwin.shard_table(name regclass, servers name[], results regclass, publication name DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent record;
    leader regclass;
BEGIN
    PERFORM streamwin.require_arguments(name IS NOT NULL, cardinality(servers) > 0, results IS NOT NULL);
    SELECT n.nspname, c.relname INTO parent
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_partitioned_table p ON p.partrelid = c.oid AND p.partstrat = 'h'
    WHERE c.oid = name;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = format('cannot shard "%s"', name),
            DETAIL = 'It is not partitioned by hash.',
            HINT = 'Create it with PARTITION BY HASH and no partitions.';
    END IF;

    FOR i IN 1 .. cardinality(servers) LOOP
        EXECUTE format('CREATE FOREIGN TABLE %s PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)
                        SERVER %I OPTIONS (schema_name %L, table_name %L)',
                       streamwin.companion_name(name, '_' || servers[i]), name, cardinality(servers), i - 1,
                       servers[i], parent.nspname, parent.relname);
    END LOOP;

    leader := streamwin.create_companion(name, '_watermark', 'watermark timestamptz NOT NULL');
    EXECUTE format('ALTER TABLE %1$s REPLICA IDENTITY FULL; INSERT INTO %1$s VALUES (%3$L);
                    CREATE PUBLICATION %2$I FOR TABLE %1$s',
                   leader, coalesce(publication, parent.relname), '-infinity');
    PERFORM streamwin.put_trigger('streamwin_lead_' || leader::oid, 'UPDATE', streamwin.imported_watermarks(results),
                                  'NEW.started AND NOT NEW.correcting',
                                  format('streamwin.raise_watermark(%L, %L)', parent.nspname, parent.relname || '_watermark'));
END $$;
COMMENT ON FUNCTION streamwin.shard_table IS 'gives a hash-partitioned table a partition on each server, and publishes the leading watermark';

CREATE FUNCTION streamwin.follow_coordinator(stream regclass)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    leader regclass;
BEGIN
    -- A shard that has not heard of a slow source would lead the others past it.
    IF NOT EXISTS (SELECT FROM streamwin.streams s
                   WHERE s.stream_name = stream::text AND s.time_column IS NOT NULL
                     AND (s.source_column IS NULL OR s.sources IS NOT NULL)) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('"%s" cannot follow a coordinator', stream),
            DETAIL = 'It must be a stream with a time_column, and list its sources if it has a source_column.',
            HINT = 'Use streamwin.create_stream or streamwin.alter_stream.';
    END IF;
    leader := streamwin.create_companion(stream, '_watermark', 'watermark timestamptz NOT NULL');
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', leader);
    PERFORM streamwin.put_trigger('streamwin_follow', 'INSERT OR UPDATE', leader, 'true',
                                  format('streamwin.pass_watermark(%L)', '_watermark'));
END $$;
COMMENT ON FUNCTION streamwin.follow_coordinator IS 'prepares a shard''s stream to take the watermark that its coordinator publishes';
