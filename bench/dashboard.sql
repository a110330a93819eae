-- Times a dashboard's queries on a small and on a large result table, which a window has written.
--
--   psql -X -f bench/dashboard.sql [-v rows=100000000]
--
-- Every window has 1,000 result rows, and each query reads one minute: 60,000 of them. The large
-- table takes about 75 bytes a row.
\set ON_ERROR_STOP on
\set QUIET on
\if :{?rows} \else \set rows 100000000 \endif
SET client_min_messages = warning;
SET timezone = 'UTC';
CREATE EXTENSION IF NOT EXISTS streamwin;

CREATE TEMP TABLE timings (n serial, query text, rows bigint, ms float8);

CREATE PROCEDURE pg_temp.measure(rows bigint) LANGUAGE plpgsql AS $body$
DECLARE
    middle timestamptz := timestamptz '2025-01-01' + rows / 2000 * interval '1 s';
    query text;
    started timestamptz;
    found_rows bigint;
BEGIN
    DROP SCHEMA IF EXISTS streamwin_bench CASCADE;
    CREATE SCHEMA streamwin_bench;
    SET search_path = streamwin_bench;
    CREATE TABLE s (ts timestamptz, k int);
    PERFORM streamwin.create_stream('s', 'ts');
    PERFORM streamwin.create_window('w', streamwin.hop('100 s', '1 s'),
                                    'SELECT k, count(*) AS n FROM s GROUP BY k');
    INSERT INTO s SELECT timestamptz '2025-01-01' + i * interval '100 s', k
    FROM generate_series(1, rows / 100000) i, generate_series(1, 1000) k;
    PERFORM streamwin.advance_watermark('s', 'infinity');
    COMMIT;
    PERFORM streamwin.sync('1 hour');
    ANALYZE w;

    FOREACH query IN ARRAY ARRAY[
        'w WHERE window_start >= $1 AND window_start < $2',
        'w_live WHERE window_start >= $1 AND window_start < $2',
        'w WHERE window_end >= $1 AND window_end < $2']
    LOOP
        FOR run IN 1..5 LOOP
            started := clock_timestamp();
            EXECUTE 'SELECT sum(n) FROM ' || query INTO found_rows USING middle, middle + '1 min';
            INSERT INTO timings (query, rows, ms)
            VALUES (query, rows, 1000 * extract(epoch FROM clock_timestamp() - started));
            ASSERT found_rows = 60000;
        END LOOP;
    END LOOP;
    DROP SCHEMA streamwin_bench CASCADE;
END $body$;

CALL pg_temp.measure(:rows / 100);
CALL pg_temp.measure(:rows);
SELECT query, rows, round(percentile_disc(0.5) WITHIN GROUP (ORDER BY ms)::numeric, 1) AS median_ms
FROM timings GROUP BY query, rows ORDER BY query, rows;
