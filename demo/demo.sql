-- A tour of streamwin on generated, out-of-order clicks. Run it with `make demo`.
\set ON_ERROR_STOP on
\pset footer off
\pset pager off
SET timezone = 'UTC';

-- Hides the return values of the set-up calls.
\o /dev/null

\echo '1. A table becomes a stream, and a query over it becomes a window.\n'
\set ECHO queries
CREATE EXTENSION streamwin;
CREATE TABLE clicks (ts timestamptz, url text, amount numeric);
SELECT streamwin.create_stream('clicks', 'ts', out_of_orderness => '5 seconds');
SELECT streamwin.create_window('per_minute', streamwin.tumble('1 minute'),
  $$ SELECT url, count(*) AS clicks, sum(amount) AS revenue FROM clicks GROUP BY url $$);
\set ECHO none

\echo '\n2. From 12:00 to 12:02:30, 1,500 clicks arrive, one a transaction and up to'
\echo '   4 seconds out of order. The watermark trails the newest by 5 seconds.\n'
SELECT setseed(0.5);
DO $$
BEGIN
  FOR i IN 0..1499 LOOP
    INSERT INTO clicks
    VALUES (timestamptz '2025-01-01 12:00' + (i / 10.0 + random() * 4) * interval '1 second',
            (ARRAY['/cart', '/home', '/search'])[1 + floor(random() * 3)],
            round(random()::numeric * 20, 2));
    COMMIT;
  END LOOP;
END
$$;
SELECT streamwin.sync();
\o
SELECT window_name, watermark, rows_in, rows_late FROM streamwin.windows;

\echo '3. The two minutes that the watermark has passed are in an ordinary table.\n'
\set ECHO queries
SELECT * FROM per_minute WHERE is_closed ORDER BY window_start, url;
\set ECHO none

\echo '4. The live view adds the minute that is still open.\n'
\set ECHO queries
SELECT * FROM per_minute_live WHERE NOT is_closed ORDER BY url;
\set ECHO none

\echo '5. A phone comes back online with a click from 12:00:30. That minute is final,'
\echo '   so the late table keeps the row and says why it was not counted.\n'
\set ECHO queries
INSERT INTO clicks VALUES ('2025-01-01 12:00:30', '/cart', 99.00);
SELECT streamwin.sync() \g /dev/null
SELECT reason, watermark, data FROM per_minute_late;
\set ECHO none

\echo '6. A heartbeat closes the last minute, and every click is accounted for.\n'
\set ECHO queries
SELECT streamwin.advance_watermark('clicks', '2025-01-01 12:03') \g /dev/null
SELECT streamwin.sync() \g /dev/null
SELECT (SELECT count(*) FROM clicks) AS inserted,
       (SELECT sum(clicks) FROM per_minute WHERE is_closed) AS counted,
       (SELECT count(*) FROM per_minute_late) AS late;
