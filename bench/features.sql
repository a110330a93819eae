-- Times each feature beside the plain SQL that gives the same answer once.
--
--   psql -X -f bench/features.sql [-v rows=1000000] [-v only=REGEX]
--
-- Every case loads its rows, 10,000 a second of event time, while the window is paused. Unless it
-- says otherwise, what is timed is resuming the window until all its results are committed.
\set ON_ERROR_STOP on
\set QUIET on
\if :{?rows} \else \set rows 1000000 \endif
\if :{?only} \else \set only . \endif
SET client_min_messages = warning;
SET timezone = 'UTC';
SET work_mem = '1GB';
CREATE EXTENSION IF NOT EXISTS streamwin;

CREATE TEMP TABLE cases (
    n serial,
    name text,
    columns text DEFAULT '(i * 7919 % 1000)::int AS k, i % 977 AS v',
    stream text DEFAULT '',
    spec text DEFAULT $$tumble('10 s')$$,
    options text DEFAULT '',
    -- {} stands for the window's start, which only the plain SQL selects and groups by.
    query text DEFAULT 'SELECT {} k, count(*) AS n, sum(v) AS total FROM s GROUP BY {} k',
    bucket text DEFAULT $$date_bin('10 s', ts, 'epoch')$$,
    plain text,
    windows int DEFAULT 1,
    rows_per_commit int DEFAULT 100000,
    share numeric DEFAULT 1,
    first text DEFAULT '',
    prepare text DEFAULT '',
    timed text,
    ours float8,
    theirs float8
);

INSERT INTO cases (name, columns) VALUES
    ('integer key', DEFAULT),
    ('uuid key', 'md5((i * 7919 % 1000)::text)::uuid AS k, i % 977 AS v'),
    ('200-byte text key', $$repeat('x', 168) || md5((i * 7919 % 1000)::text) AS k, i % 977 AS v$$),
    ('nine tenths NULL', 'CASE WHEN i % 10 = 0 THEN i % 999 END AS k, CASE WHEN i % 10 = 3 THEN i END AS v'),
    ('40 columns', (SELECT string_agg(format('i %% %s AS c%s', c * 31, c), ', ') FROM generate_series(1, 37) c)
                   || ', i % 1000 AS k, i % 977 AS v');
INSERT INTO cases (name, query) VALUES
    ('three keys', 'SELECT {} k, v % 2 AS a, v > 9 AS b, count(*) AS n FROM s GROUP BY {} k, a, b'),
    ('expressions', 'SELECT {} k / 3 AS j, sum(v * 2 + k) AS total FROM s WHERE v % 7 <> 0 GROUP BY {} j'),
    ('buffered: median', 'SELECT {} k, percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM s GROUP BY {} k');
INSERT INTO cases (name, columns, stream) VALUES
    ('100,000 sources', 'i % 100000 AS device, i % 1000 AS k, i % 977 AS v', $$, source_column => 'device'$$);
INSERT INTO cases (name, windows) VALUES ('50 windows on one stream', 50);
INSERT INTO cases (name, rows_per_commit, share) VALUES ('one-row transactions', 1, 0.1);
INSERT INTO cases (name, spec, bucket) VALUES
    ('calendar days', $$tumble('1 day', timezone => 'Europe/Paris')$$, $$date_trunc('day', ts, 'Europe/Paris')$$);
INSERT INTO cases (name, columns, spec, plain) VALUES
    ('hop of 1 day by 1 s', 'i % 2 AS k, i % 977 AS v', $$hop('1 day', '1 s')$$,
     $$SELECT pane - j * interval '1 s', k, sum(n), sum(total) AS total
       FROM (SELECT date_bin('1 s', ts, 'epoch') AS pane, k, count(*) AS n, sum(v) AS total FROM s GROUP BY 1, 2) p,
            generate_series(0, 86399) j GROUP BY 1, 2$$);
INSERT INTO cases (name, options, first, rows_per_commit) VALUES
    ('every row a late update', $$, allowed_lateness => '10 years'$$,
     $$SELECT streamwin.advance_watermark('s', '2026-01-01')$$, 1000);
INSERT INTO cases (name, first, share, plain) VALUES
    ('every row late', $$SELECT streamwin.advance_watermark('s', '2026-01-01')$$, 0.2, 'SELECT ts, to_jsonb(s) FROM s');
INSERT INTO cases (name, windows, timed) VALUES
    ('backfill', 0, $$SELECT streamwin.create_window('w1', streamwin.tumble('10 s'),
                        'SELECT k, count(*) AS n, sum(v) AS total FROM s GROUP BY k')$$);
INSERT INTO cases (name, prepare, timed) VALUES
    ('refresh', $$SELECT streamwin.resume_window('w1'), streamwin.advance_watermark('s', '2026-01-01')$$,
     $$SELECT streamwin.refresh('w1')$$);
INSERT INTO cases (name, columns, spec, prepare, timed, plain)
SELECT name, 'i AS k, i % 977 AS v', $$tumble('1 day')$$, $$SELECT streamwin.resume_window('w1')$$, timed, plain
FROM (VALUES
    ('live view, a group per row', 'SELECT count(total) FROM w1_live',
     'SELECT count(total) FROM (SELECT k, count(*), sum(v) AS total FROM s GROUP BY k) g'),
    ('live view, filtered to one key', 'SELECT * FROM w1_live WHERE k = 7',
     'SELECT k, count(*), sum(v) FROM s WHERE k = 7 GROUP BY k'),
    ('recovery, a group per row',
     $$SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'streamwin worker'$$,
     'SELECT count(total) FROM (SELECT k, count(*), sum(v) AS total FROM s GROUP BY k) g')) v(name, timed, plain);
DELETE FROM cases WHERE name !~ :'only';

CREATE PROCEDURE pg_temp.finish(sql text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE sql;
    COMMIT;
    PERFORM streamwin.sync('10 minutes');
END $$;

CREATE PROCEDURE pg_temp.measure(all_rows bigint) LANGUAGE plpgsql AS $body$
DECLARE
    c cases;
    total bigint;
    source text;
    started timestamptz;
BEGIN
    FOREACH c IN ARRAY ARRAY(SELECT cases FROM cases ORDER BY n) LOOP
        total := all_rows * c.share;
        source := format($$SELECT timestamptz '2025-01-01' + i * interval '100 us' AS ts, %s
                           FROM generate_series($1::bigint, $2) i$$, c.columns);
        DROP SCHEMA IF EXISTS streamwin_bench CASCADE;
        CREATE SCHEMA streamwin_bench;
        SET search_path = streamwin_bench;
        EXECUTE 'CREATE TABLE s AS ' || source USING 1, 0;
        EXECUTE format($$SELECT streamwin.create_stream('s', 'ts' %s)$$, c.stream);
        FOR w IN 1..c.windows LOOP
            EXECUTE format($$SELECT streamwin.create_window(%L, streamwin.%s, %L, emit_when_stalled => NULL %s),
                                    streamwin.pause_window(%1$L::text)$$,
                           'w' || w, c.spec, replace(c.query, '{}', ''), c.options);
        END LOOP;
        CALL pg_temp.finish(c.first);
        FOR lowest IN 1..total BY c.rows_per_commit LOOP
            SET LOCAL synchronous_commit = off;
            EXECUTE 'INSERT INTO s ' || source USING lowest, least(lowest + c.rows_per_commit - 1, total);
            COMMIT;
        END LOOP;
        ANALYZE s;
        CALL pg_temp.finish(c.prepare);

        started := clock_timestamp();
        CALL pg_temp.finish(coalesce(c.timed, $$
            SELECT streamwin.resume_window(window_name) FROM streamwin.windows;
            SELECT streamwin.advance_watermark('s', '2026-06-01')$$));
        UPDATE cases SET ours = extract(epoch FROM clock_timestamp() - started) WHERE n = c.n;

        started := clock_timestamp();
        EXECUTE 'CREATE TABLE answer AS ' || coalesce(c.plain, replace(c.query, '{}', c.bucket || ','));
        UPDATE cases SET theirs = extract(epoch FROM clock_timestamp() - started) * greatest(c.windows, 1) WHERE n = c.n;
        COMMIT;
    END LOOP;
    DROP SCHEMA streamwin_bench CASCADE;
END $body$;

CALL pg_temp.measure(:rows);
SELECT name, (:rows * share)::bigint AS rows, round(ours * 1000) AS streamwin_ms, round(theirs * 1000) AS plain_sql_ms,
       round((theirs / ours)::numeric, 2) AS speed_up
FROM cases ORDER BY n;
