-- From a table to a result: firing, the live view, late rows and the lifecycle.
SET timezone = 'UTC';
SET datestyle = 'ISO';
SET intervalstyle = 'postgres';

CREATE TABLE clicks (ts timestamptz, url text, amount numeric);
SELECT streamwin.create_stream('clicks', 'ts', out_of_orderness => '5 seconds') \gset
INSERT INTO clicks VALUES ('2024-01-01 12:00:10', '/a', 1);

-- The row that is already there counts, unless backfill is off.
SELECT streamwin.create_window('sales', streamwin.tumble('1 minute'),
  'SELECT url, count(*) AS clicks, sum(amount) AS revenue FROM clicks GROUP BY url',
  emit_when_stalled => NULL) \gset
SELECT streamwin.create_window('lenient', streamwin.tumble('1 minute'),
  'SELECT sum(amount) FROM clicks', allowed_lateness => '1 minute',
  backfill => false, emit_when_stalled => NULL) \gset

-- The watermark is a microsecond short of the window's end.
INSERT INTO clicks VALUES ('2024-01-01 12:01:04.999999', '/a', 2);
INSERT INTO clicks VALUES ('2024-01-01 12:00:59.999999', '/b', 4);
SELECT streamwin.sync() \gset
SELECT count(*) FROM sales;
SELECT * FROM sales_live ORDER BY 1, 3;

INSERT INTO clicks VALUES ('2024-01-01 12:01:05', '/a', 8);
SELECT streamwin.sync() \gset
SELECT * FROM sales ORDER BY 1, 3;
SELECT * FROM lenient;

-- Late for one window, and within the other's allowed lateness.
INSERT INTO clicks VALUES ('2024-01-01 12:00:30', '/a', 16);
SELECT streamwin.sync() \gset
SELECT stream, event_time, watermark, reason, data FROM sales_late;
SELECT * FROM lenient;

-- Rows that cannot be placed or evaluated do not stop a window.
SELECT streamwin.create_window('ratios', streamwin.tumble('1 minute'),
  'SELECT sum(32 / amount)::int FROM clicks', backfill => false, emit_when_stalled => NULL) \gset
INSERT INTO clicks VALUES (NULL, '/a', 1), ('infinity', '/a', 1), ('2024-01-01 12:01:10', '/a', 0),
                          ('2024-01-01 12:01:11', '/a', 32);
SELECT streamwin.sync() \gset
SELECT event_time, reason, detail FROM ratios_late ORDER BY data->>'ts';
SELECT sum FROM ratios_live;

-- A row far ahead of the clock joins its window, but moves no watermark.
INSERT INTO clicks VALUES ('2999-01-01', '/z', 1);
SELECT streamwin.sync() \gset
SELECT window_start, url FROM sales_live WHERE url = '/z';
SELECT watermark FROM streamwin.windows WHERE window_name = 'sales';

-- A paused window keeps its input.
SELECT streamwin.pause_window('sales') \gset
INSERT INTO clicks VALUES ('2024-01-01 12:01:30', '/a', 64);
SELECT streamwin.advance_watermark('clicks', '2024-01-01 12:02') \gset
SELECT streamwin.sync() \gset
SELECT window_name, state, watermark, rows_in, rows_late, backlog_rows
FROM streamwin.windows WHERE window_name IN ('sales', 'lenient') ORDER BY 1;
SELECT streamwin.resume_window('sales') \gset
SELECT streamwin.sync() \gset
SELECT * FROM sales ORDER BY 1, 3;

-- alter_stream changes only what is named, and an explicit NULL counts as named.
SELECT streamwin.alter_stream('clicks', out_of_orderness => '1 minute', max_future => NULL) \gset
SELECT time_column, timezone, out_of_orderness, max_future, wait_for_writers
FROM streamwin.streams WHERE stream_name = 'clicks';

-- Results outlive their rows, their window and their stream.
DELETE FROM clicks;
SELECT streamwin.drop_window('sales'), streamwin.drop_window('lenient', drop_tables => true),
       streamwin.drop_window('ratios', drop_tables => true) \gset
SELECT streamwin.drop_stream('clicks') \gset
SELECT count(*), to_regclass('sales_live') AS live, to_regclass('lenient') AS lenient FROM sales;
SELECT count(*) AS triggers FROM pg_trigger WHERE tgrelid = 'clicks'::regclass;
DROP TABLE clicks, sales, sales_late;
