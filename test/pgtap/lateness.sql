-- What lateness() reports, and to whom.
SELECT plan(10);

SET client_min_messages = warning;
CREATE SCHEMA lateness;
SET search_path = lateness, public;
CREATE ROLE lateness_reader;
CREATE ROLE lateness_monitor IN ROLE pg_monitor;
CREATE ROLE lateness_stranger;
GRANT USAGE ON SCHEMA lateness TO PUBLIC;

CREATE TABLE readings (device text, seconds bigint);
GRANT SELECT ON readings TO lateness_reader;
DO $$
BEGIN
  PERFORM streamwin.create_stream('readings', 'seconds', time_unit => 's', source_column => 'device');
  PERFORM streamwin.create_window('counts', streamwin.tumble('1 minute'), 'SELECT count(*) FROM readings');
END
$$;

INSERT INTO readings VALUES ('a', 100), ('a', 1), ('b', 500);
DO 'BEGIN PERFORM streamwin.sync(); END';
SELECT results_eq($$SELECT rows, max FROM streamwin.lateness('readings') WHERE scope = 'stream'$$,
                  $$VALUES (0::bigint, NULL::interval)$$,
                  'a first transaction has nothing to be behind');

INSERT INTO readings VALUES ('a', 200), ('a', 150), ('a', 93), ('b', 500), ('b', NULL), ('b', 100000000000);
DO 'BEGIN PERFORM streamwin.sync(); END';
\set report 'SELECT scope, source, rows::int, out_of_order::int, p50::text, max::text FROM streamwin.lateness(''readings'')'
\set whole '(''stream'', NULL, 4, 1, ''00:00:00'', ''00:00:07'')'
\set named 'VALUES ' :whole ', (''source'', ''a'', 3, 1, ''00:00:00'', ''00:00:07''), (''source'', ''b'', 1, 0, ''00:00:00'', ''00:00:00'')'
SELECT bag_eq(:'report', :'named', 'a row is measured against its own source, before its transaction');

SET ROLE lateness_reader;
SELECT bag_eq(:'report', :'named', 'a reader of the stream sees all of that');

\set sources 'SELECT source FROM streamwin.lateness(''readings'') WHERE scope = ''source'''
\set unnamed 'VALUES (NULL::text), (NULL)'
SET ROLE lateness_monitor;
SELECT bag_eq(:'sources', :'unnamed', 'pg_monitor sees no names');

SET ROLE lateness_stranger;
SELECT throws_ok(:'report', '42501', NULL, 'others see nothing');

RESET ROLE;
DO $$ BEGIN PERFORM streamwin.alter_stream('readings', source_column => NULL); END $$;
DO 'BEGIN PERFORM streamwin.sync(); END';
SELECT results_eq($$SELECT scope, rows FROM streamwin.lateness('readings')$$,
                  $$VALUES ('stream', 0::bigint)$$, 'another source column starts afresh');

DO $$
BEGIN
  PERFORM streamwin.alter_stream('readings', source_column => 'device');
  PERFORM streamwin.drop_window('counts');
END
$$;
SELECT bag_eq(:'report', :'named', 'without a window, the table is read');

SET ROLE lateness_monitor;
SELECT is_empty(:'report', 'but not for a role that cannot read it');

RESET ROLE;
ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
CREATE POLICY only_b ON readings USING (device = 'b');
SET ROLE lateness_reader;
SELECT bag_eq(:'sources', $$VALUES ('b')$$, 'row security applies to that reading');

RESET ROLE;
DO $$
BEGIN
  PERFORM streamwin.create_window('again', streamwin.tumble('1 minute'), 'SELECT count(*) FROM readings');
END
$$;
DO 'BEGIN PERFORM streamwin.sync(); END';
SET ROLE lateness_reader;
SELECT bag_eq(:'sources', :'unnamed', 'and hides the names that a window has seen');

RESET ROLE;
SELECT * FROM finish();

DROP SCHEMA lateness CASCADE;
DROP ROLE lateness_reader, lateness_monitor, lateness_stranger;
