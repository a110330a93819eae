-- A wrong definition fails in the defining call, with a SQLSTATE, a detail and a hint.
SET intervalstyle = 'postgres';
SET client_min_messages = warning;
CREATE SCHEMA bad_input;
SET search_path = bad_input;
\pset format unaligned
\pset tuples_only on

CREATE FUNCTION try(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  detail text;
  hint text;
BEGIN
  EXECUTE 'SELECT streamwin.' || call;
  RETURN 'accepted';
EXCEPTION WHEN OTHERS THEN
  GET STACKED DIAGNOSTICS detail = pg_exception_detail, hint = pg_exception_hint;
  RETURN concat_ws(E'\n      ', SQLSTATE || ' ' || SQLERRM, nullif(detail, ''), nullif(hint, ''));
END $$;
CREATE FUNCTION try_window(spec text, options text = NULL) RETURNS text
RETURN try(format($$create_window('w', streamwin.%s, 'SELECT k, count(*) FROM s GROUP BY k'%s)$$,
                  spec, ', ' || options));

CREATE TABLE s (ts timestamptz, n bigint, k int, note text, place point);
CREATE VIEW a_view AS TABLE s;
CREATE TEMP TABLE temporary (LIKE s);
CREATE TABLE parent (LIKE s);
CREATE TABLE child () INHERITS (parent);

-- Streams
SELECT try($$create_stream(NULL, 'ts')$$);
SELECT try($$create_stream('a_view', 'ts')$$);
SELECT try($$create_stream('temporary', 'ts')$$);
SELECT try($$create_stream('parent', 'ts')$$);
SELECT try($$create_stream('s', 'missing')$$);
SELECT try($$create_stream('s', 'ctid')$$);
SELECT try($$create_stream('s', 'note')$$);
SELECT try($$create_stream('s', 'n')$$);
SELECT try($$create_stream('s', 'n', time_unit => 'minutes')$$);
SELECT try($$create_stream('s', 'ts', time_unit => 's')$$);
SELECT try($$create_stream('s', 'ts', timezone => 'Mars/Olympus')$$);
SELECT try($$create_stream('s', 'ts', out_of_orderness => NULL)$$);
SELECT try($$create_stream('s', 'ts', out_of_orderness => '-1 second')$$);
SELECT try($$create_stream('s', 'ts', out_of_orderness => '-1 month')$$);
SELECT try($$create_stream('s', 'ts', watermark => 'missing')$$);
SELECT try($$create_stream('s', 'ts', watermark => 'k')$$);
SELECT try($$create_stream('s', 'ts', watermark => 'now()')$$);
SELECT try($$create_stream('s', 'ts', watermark => 'max(ts)')$$);
SELECT try($$create_stream('s', 'ts', watermark => '(SELECT ts)')$$);
SELECT try($$create_stream('s', 'ts', watermark => 'ts FROM s')$$);
SELECT try($$create_stream('s', 'ts', completeness => 0)$$);
SELECT try($$create_stream('s', 'ts', completeness => 99)$$);
SELECT try($$create_stream('s', 'ts', completeness => 0.99, watermark => 'ts')$$);
SELECT try($$create_stream('s', 'ts', source_column => 'missing')$$);
SELECT try($$create_stream('s', 'ts', source_column => 'place')$$);
SELECT try($$create_stream('s', 'ts', sources => '{a}')$$);
SELECT try($$create_stream('s', 'ts', source_column => 'k', sources => '{a}')$$);
SELECT try($$create_stream('s', 'ts', idle_timeout => '0')$$);
SELECT try($$create_stream('s', 'ts', idle_advance => NULL)$$);
SELECT try($$create_stream('s', 'ts', max_drift => '-1 second')$$);
SELECT try($$create_stream('s', 'ts', max_lag => '0')$$);
SELECT try($$create_stream('s', 'ts', max_future => '-1 second')$$);
SELECT try($$create_stream('s', 'ts', wait_for_writers => '-1 second')$$);
SELECT try($$create_stream('s', 'ts', columns => '{missing}')$$);
SELECT try($$create_stream('s', NULL, idle_timeout => '1 minute')$$);
SELECT try($$alter_stream('s', max_lag => '1 hour')$$);
SELECT try($$drop_stream('s')$$);
SELECT count(*) FROM streamwin.streams;

-- Calls that need event time
SELECT try($$create_stream('s', NULL)$$);
SELECT try($$advance_watermark('s', '2024-01-01')$$);
SELECT try($$lateness('s')$$);
SELECT try($$create_stream('s', 'ts')$$);
SELECT try($$alter_stream('s', time_column => 'ts')$$);
SELECT try($$advance_watermark('s', NULL)$$);
SELECT try($$mark_idle('s', 'a')$$);

-- Specifications
SELECT try($$create_window('w', NULL, 'SELECT count(*) FROM s')$$);
SELECT try_window($$tumble(NULL)$$);
SELECT try_window($$tumble('0')$$);
SELECT try_window($$tumble('-1 minute')$$);
SELECT try_window($$tumble('1 day -24 hours')$$);
SELECT try_window($$tumble('1 month 1 day')$$);
SELECT try_window($$tumble('20000 years')$$);
SELECT try_window($$tumble('1 minute', origin => 'infinity')$$);
SELECT try_window($$tumble('1 minute', timezone => 'Mars/Olympus')$$);
SELECT try_window($$hop('1 minute', '0')$$);
SELECT try_window($$hop('1 month', '1 day')$$);
SELECT try_window($$hop('365 days', '1 millisecond')$$);
SELECT try_window($$cumulate('1 hour', '7 minutes')$$);
SELECT try_window($$cumulate('1 minute', '1 hour')$$);
SELECT try_window($$session('0')$$);
SELECT try_window($$session('1 month')$$);
SELECT try_window($$count_window(0)$$);
SELECT try_window($$count_window(NULL)$$);
SELECT try_window($$count_window(5, slide => -1)$$);
SELECT try_window($$count_window(1000000000, slide => 1)$$);
SELECT try_window($$count_window(5, ttl => '0')$$);
SELECT try_window($$global(fire_when => 'k')$$);
SELECT try_window($$global(fire_when => 'count(*) > 5')$$);

-- Options of windows
SELECT try_window($$tumble('1 minute')$$, $$allowed_lateness => '-1 second'$$);
SELECT try_window($$tumble('1 minute')$$, $$allowed_lateness => NULL$$);
SELECT try_window($$count_window(5)$$, $$allowed_lateness => '1 second'$$);
SELECT try_window($$tumble('1 minute')$$, $$emit_every => '0'$$);
SELECT try_window($$tumble('1 minute')$$, $$emit_when_stalled => '-1 second'$$);
SELECT try_window($$tumble('1 minute')$$, $$key => 'k'$$);
SELECT try_window($$session('1 minute')$$, $$key => 'missing'$$);
SELECT try_window($$session('1 minute')$$, $$key => 'place'$$);
SELECT try_window($$session('1 minute')$$, $$key => 'generate_series(1, k)'$$);
SELECT count(*) FROM streamwin.windows;

-- A day in steps of a second is within the limit.
SELECT try_window($$hop('1 day', '1 second')$$);
SELECT try($$fire('w')$$);
SELECT try($$pause_window('s')$$);
SELECT try($$drop_stream('s')$$);
SELECT try($$advance_watermark('w', '2024-01-01')$$);
SELECT try($$alter_stream('s', columns => '{n}')$$);

DROP SCHEMA bad_input CASCADE;
