-- The relations that a window makes, and what each holds as time moves.
-- Workers see only committed rows, so this cannot run in one transaction.
SELECT plan(9);

CREATE SCHEMA output;
SET search_path = output, public;
SET timezone = 'UTC';

CREATE TABLE clicks (ts timestamptz, url text, amount numeric);
DO $$
BEGIN
  PERFORM streamwin.create_stream('clicks', 'ts', out_of_orderness => '5 seconds');
  PERFORM streamwin.create_window('sales', streamwin.tumble('1 minute'),
    'SELECT url, sum(amount) AS revenue FROM clicks GROUP BY url',
    emit_when_stalled => NULL);
END
$$;

SELECT has_table('output', 'sales', 'the result is an ordinary table');
SELECT columns_are('output', relation,
                   '{window_start, window_end, url, revenue, is_closed}'::name[])
FROM unnest('{sales, sales_live}'::name[]) AS relation;
SELECT columns_are('output', 'sales_late',
  '{stream, source, event_time, watermark, reason, detail, recorded_at, repaired_at, data}'::name[]);

INSERT INTO clicks VALUES ('2024-01-01 12:01:05', '/a', 4), ('2024-01-01 12:00:10', '/a', 1),
                          ('2024-01-01 12:00:59', '/a', 2);
DO 'BEGIN PERFORM streamwin.sync(); END';

PREPARE first_minute AS
  VALUES (timestamptz '2024-01-01 12:00', timestamptz '2024-01-01 12:01', '/a', 3.0, true);
SELECT results_eq('TABLE sales', 'first_minute',
                  'rows that commit together do not make each other late');
SELECT results_eq('SELECT revenue, is_closed FROM sales_live ORDER BY window_start',
                  'VALUES (3.0, true), (4.0, false)',
                  'the live view adds the open window');

INSERT INTO clicks VALUES ('2024-01-01 12:00:30', '/a', 8), (NULL, '/a', 16);
DO 'BEGIN PERFORM streamwin.sync(); END';

SELECT bag_eq($$SELECT data->>'amount', reason::text FROM sales_late$$,
              $$VALUES ('8', 'late'), ('16', 'no_time')$$,
              'the late table says why each row was not counted');
SELECT results_eq('TABLE sales', 'first_minute', 'a late row leaves a final window alone');

TRUNCATE clicks;
DO 'BEGIN PERFORM streamwin.sync(); END';
SELECT results_eq('TABLE sales', 'first_minute', 'results outlive their rows');

SELECT * FROM finish();

SET client_min_messages = warning;
DROP SCHEMA output CASCADE;
