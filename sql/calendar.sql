-- Windows on the wall clock and the calendar.
SET datestyle = 'ISO';
SET intervalstyle = 'postgres';
SET client_min_messages = warning;
CREATE SCHEMA calendar;
SET search_path = calendar;

-- The stream takes the session's time zone, and the window the stream's.
CREATE PROCEDURE feed(spec streamwin.window_spec, times timestamptz[]) LANGUAGE plpgsql AS $$
BEGIN
  DROP TABLE IF EXISTS s, w, w_late CASCADE;
  CREATE TABLE s AS SELECT unnest(times) AS t;
  PERFORM streamwin.create_stream('s', 't');
  PERFORM streamwin.create_window('w', spec, 'SELECT count(*) FROM s');
  PERFORM streamwin.advance_watermark('s', 'infinity');
  COMMIT;
  PERFORM streamwin.sync();
END $$;
\set show 'SELECT window_start, window_end, window_end - window_start AS length, count FROM w ORDER BY 1, 2'

-- Days of 23 and 25 hours.
SET timezone = 'America/New_York';
CALL feed(streamwin.tumble('1 day'), '{2024-03-10 00:00, 2024-03-10 23:59:59.999999,
  2024-03-11 00:00, 2024-11-03 01:30-04, 2024-11-03 01:30-05}');
:show;

-- An hour is always an hour, but two hours follow the clock.
\set changes '''{2024-03-10 01:30, 2024-03-10 03:30, 2024-11-03 01:30-04, 2024-11-03 01:30-05}'''
CALL feed(streamwin.tumble('1 hour'), :changes);
:show;
CALL feed(streamwin.tumble('2 hours'), :changes);
:show;
CALL feed(streamwin.cumulate('4 hours', '1 hour'), :changes);
:show;

-- A day that starts at 06:00.
CALL feed(streamwin.tumble('1 day', origin => '2020-01-01 06:00'), '{2024-03-10 05:59, 2024-07-01 06:00}');
:show;

-- Offsets that are not whole hours, and a change of half an hour.
SET timezone = 'Asia/Kathmandu';
CALL feed(streamwin.tumble('1 hour'), '{2024-01-01 10:10}');
:show;
CALL feed(streamwin.tumble('1 hour', timezone => 'UTC'), '{2024-01-01 10:10}');
:show;
SET timezone = 'Australia/Lord_Howe';
CALL feed(streamwin.tumble('1 day'), '{2024-04-07 12:00, 2024-10-06 12:00}');
:show;

-- A day with no midnight, and a day that never was.
SET timezone = 'America/Sao_Paulo';
CALL feed(streamwin.tumble('1 day'), '{2018-11-03 23:59, 2018-11-04 01:00}');
:show;
SET timezone = 'Pacific/Apia';
CALL feed(streamwin.tumble('1 day'), '{2011-12-29 23:59, 2011-12-31 00:00}');
:show;

-- Weeks start on Monday, before 1970 too.
SET timezone = 'Europe/Paris';
CALL feed(streamwin.tumble('1 week'), '{1969-12-28 23:59, 1970-01-01, 2024-03-31 12:00}');
:show;

SET timezone = 'UTC';
CALL feed(streamwin.tumble('1 month'), '{1900-02-28, 2023-02-01, 2024-02-29 23:59}');
:show;
CALL feed(streamwin.tumble('1 month', origin => '2024-01-31'), '{2024-02-28, 2024-02-29, 2024-04-30}');
:show;
CALL feed(streamwin.tumble('1 year'), '{0001-06-01 BC, 0001-06-01, 2024-12-31}');
:show;
CALL feed(streamwin.hop('3 months', '1 month'), '{2024-01-15}');
:show;
CALL feed(streamwin.cumulate('1 year', '3 months'), '{2024-05-01, 2024-10-01}');
:show;

-- A window that would reach outside the range of timestamps cannot be written.
CALL feed(streamwin.tumble('1 year'), '{4714-12-01 BC, 4713-01-01 BC, 294275-12-31, 294276-01-01}');
:show;
SELECT event_time, reason, detail FROM w_late ORDER BY 1;

DROP SCHEMA calendar CASCADE;
