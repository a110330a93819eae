-- Each type of time column, at ordinary values and at the ends of its range.
SET timezone = 'UTC';
SET datestyle = 'ISO';
SET client_min_messages = warning;
CREATE SCHEMA time_columns;
SET search_path = time_columns;

-- With windows of a microsecond, a window's start is its rows' event time.
CREATE PROCEDURE feed(type text, inputs text[], unit text = NULL, zone text = NULL)
LANGUAGE plpgsql AS $$
BEGIN
  DROP TABLE IF EXISTS s, w, w_late CASCADE;
  EXECUTE format('CREATE TABLE s (n bigint, input text, t %s)', type);
  PERFORM streamwin.create_stream('s', 't', time_unit => unit, timezone => zone);
  PERFORM streamwin.create_window('w', streamwin.tumble('1 microsecond'), 'SELECT n, input FROM s',
                                  emit_when_stalled => NULL);
  EXECUTE format('INSERT INTO s SELECT n, i, i::%s FROM unnest($1) WITH ORDINALITY u (i, n)', type)
    USING inputs;
  COMMIT;
  PERFORM streamwin.sync();
END $$;
\set show 'SELECT input, outcome FROM (SELECT n, input, window_start::text AS outcome FROM w_live UNION ALL SELECT (data->''n'')::int, data->>''input'', reason::text FROM w_late) r ORDER BY n'

CALL feed('timestamptz', '{2024-01-01 12:00:00.000001+02, 1969-12-31 23:59:59.999999, 4714-11-24 BC,
  294276-12-31 23:59:59.999998, 294276-12-31 23:59:59.999999, infinity, -infinity, NULL}');
:show;

-- A skipped and a repeated local time are read as a cast reads them.
CALL feed('timestamp', '{2024-01-01 12:00, 2024-03-10 01:59:59, 2024-03-10 02:30, 2024-03-10 03:00,
  2024-11-03 00:59:59, 2024-11-03 01:30, 1800-01-01, 294276-12-31 23:00, infinity}',
  zone => 'America/New_York');
:show;
SELECT bool_and(window_start = input::timestamp AT TIME ZONE 'America/New_York') FROM w_live;

-- There was no midnight on 2018-11-04.
CALL feed('date', '{2018-11-03, 2018-11-04, 2018-11-05, 5874897-12-31, -infinity}',
  zone => 'America/Sao_Paulo');
:show;

-- The zone is the creator's, whatever the writer's is.
SET timezone = 'Asia/Kolkata';
CALL feed('timestamp', '{2024-01-01 12:00}');
SET timezone = 'UTC';
INSERT INTO s VALUES (2, 'written in UTC', '2024-01-01 13:00');
SELECT streamwin.sync() \gset
:show;

CALL feed('smallint', '{-32768, 60}', 's');
:show;
CALL feed('integer', '{-1, 1704067200, 2147483647}', 's');
:show;
CALL feed('bigint', '{1704067200, 9223372036854775807, -9223372036854775808}', 's');
:show;
CALL feed('bigint', '{1704067200123, -1}', 'ms');
:show;
CALL feed('bigint', '{1704067200123456, -9223372036854775808}', 'us');
:show;
CALL feed('bigint', '{1704067200123456999, -1, 9223372036854775807, -9223372036854775808}', 'ns');
:show;
CALL feed('real', '{1.5, NaN}', 's');
:show;
CALL feed('double precision', '{1704067200.3, -0.000001, 1e300, Infinity, NaN}', 's');
:show;
CALL feed('numeric', '{1704067200123.4569, -0.0001, 1e1000, -Infinity, NaN}', 'ms');
:show;
CALL feed('numeric', '{1704067200123456789}', 'NS');
:show;

CREATE DOMAIN millis AS bigint CHECK (VALUE >= 0);
CALL feed('millis', '{1704067200123}', 'ms');
:show;

DROP SCHEMA time_columns CASCADE;
