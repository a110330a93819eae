-- Every way of inserting reaches a window once, and nothing that rolls back does.
SET timezone = 'UTC';
SET client_min_messages = warning;
CREATE SCHEMA capture;
SET search_path = capture;

-- A window that lists the ids it was given, in order of arrival.
CREATE PROCEDURE watch(stream regclass) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM streamwin.create_stream(stream, 'ts', on_update => 'ignore');
  PERFORM streamwin.create_window(stream || '_seen', streamwin.tumble('1 hour'),
    format('SELECT array_agg(id) AS ids FROM %s', stream), emit_when_stalled => NULL);
END $$;

CREATE TABLE plain (id int PRIMARY KEY, ts timestamptz DEFAULT '2024-01-01', note text);
CALL watch('plain');
INSERT INTO plain VALUES (2), (1);
COPY plain (id) FROM stdin WHERE id < 5;
3
4
99
\.
INSERT INTO plain VALUES (1), (5) ON CONFLICT DO NOTHING;
INSERT INTO plain VALUES (2), (6) ON CONFLICT (id) DO UPDATE SET note = 'again';
MERGE INTO plain USING (VALUES (3), (4), (7)) AS s (id) ON plain.id = s.id
  WHEN MATCHED AND s.id = 3 THEN UPDATE SET note = 'merged'
  WHEN MATCHED THEN DELETE
  WHEN NOT MATCHED THEN INSERT VALUES (s.id);
WITH new AS (INSERT INTO plain VALUES (8) RETURNING id) SELECT id FROM new;
INSERT INTO plain VALUES (99), (1);
BEGIN;
INSERT INTO plain VALUES (99);
ROLLBACK;
SELECT streamwin.sync() \gset
SELECT ids FROM plain_seen_live;

-- Savepoints and exception blocks.
CREATE TABLE nested (LIKE plain INCLUDING ALL);
CALL watch('nested');
BEGIN;
INSERT INTO nested VALUES (1);
SAVEPOINT a;
INSERT INTO nested VALUES (90);
SAVEPOINT b;
INSERT INTO nested VALUES (91);
RELEASE b;
SELECT streamwin.advance_watermark('nested', '2030-01-01') \gset
ROLLBACK TO a;
INSERT INTO nested VALUES (2);
SAVEPOINT c;
SAVEPOINT d;
INSERT INTO nested VALUES (3);
RELEASE d;
SAVEPOINT e;
INSERT INTO nested SELECT generate_series(100, 9000);
ROLLBACK TO e;
INSERT INTO nested VALUES (4);
COMMIT;
DO $$
BEGIN
  FOR i IN 3..7 LOOP
    BEGIN
      INSERT INTO nested VALUES (i + 10), (i);
    EXCEPTION WHEN unique_violation THEN NULL;
    END;
  END LOOP;
END $$;
SELECT streamwin.sync() \gset
SELECT ids, is_closed FROM nested_seen_live;

-- The same with enough rows to fill pages of the log on both sides of a savepoint.
CREATE TABLE bulk (LIKE plain INCLUDING DEFAULTS);
CALL watch('bulk');
DO $$
BEGIN
  FOR i IN 0..29 LOOP
    INSERT INTO bulk (id) SELECT generate_series(i * 2000, i * 2000 + 699);
    BEGIN
      INSERT INTO bulk (id) SELECT generate_series(i * 2000 + 700, i * 2000 + 1999);
      ASSERT i % 3 = 0;
    EXCEPTION WHEN assert_failure THEN NULL;
    END;
  END LOOP;
END $$;
SELECT streamwin.sync() \gset
SELECT cardinality(ids), ids = ARRAY(SELECT id FROM bulk ORDER BY id) AS same FROM bulk_seen_live;

-- Partitions, with columns in another order, added later and written directly.
CREATE TABLE parted (id int, ts timestamptz DEFAULT '2024-01-01', part int) PARTITION BY LIST (part);
CREATE TABLE part_1 PARTITION OF parted FOR VALUES IN (1);
CALL watch('parted');
CREATE TABLE part_2 (gone text, part int, ts timestamptz DEFAULT '2024-01-01', id int);
ALTER TABLE part_2 DROP gone;
ALTER TABLE parted ATTACH PARTITION part_2 FOR VALUES IN (2);
CREATE TABLE part_3 PARTITION OF parted FOR VALUES IN (3) PARTITION BY HASH (id);
CREATE TABLE part_3_all PARTITION OF part_3 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
INSERT INTO parted (id, part) VALUES (1, 1), (2, 2), (3, 3);
INSERT INTO part_2 (id, part) VALUES (4, 2);
COPY parted (id, part) FROM stdin;
5	3
6	3
\.
-- A row that moves between partitions is not a new row.
UPDATE parted SET part = part % 3 + 1;
MERGE INTO parted USING (VALUES (1), (7)) AS s (id) ON parted.id = s.id
  WHEN MATCHED THEN UPDATE SET part = 3
  WHEN NOT MATCHED THEN INSERT (id, part) VALUES (s.id, 1);
-- One that is deleted and inserted again is.
WITH old AS (DELETE FROM parted WHERE id = 2 RETURNING id)
  INSERT INTO parted (id, part) SELECT id, 1 FROM old;
ALTER TABLE parted DETACH PARTITION part_2;
INSERT INTO part_2 (id, part) VALUES (99, 2);
SELECT streamwin.sync() \gset
SELECT ids FROM parted_seen_live;

-- The window sees the row as it is stored, after triggers and generated columns.
CREATE TABLE derived (n int, ts timestamptz, id int GENERATED ALWAYS AS (n * 10) STORED);
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  NEW.ts = '2024-01-01';
  RETURN CASE WHEN NEW.n <> 2 THEN NEW END;
END $$;
CREATE TRIGGER stamp BEFORE INSERT ON derived FOR EACH ROW EXECUTE FUNCTION stamp();
CALL watch('derived');
INSERT INTO derived VALUES (1), (2), (3);
SELECT streamwin.sync() \gset
SELECT ids FROM derived_seen_live;

-- on_update => 'error' guards only the columns that a window reads.
SELECT streamwin.alter_stream('plain', on_update => 'error') \gset
UPDATE plain SET note = 'fine', id = id;
\set VERBOSITY sqlstate
UPDATE plain SET id = -id;
UPDATE plain SET ts = ts + '1 day';
SELECT streamwin.alter_stream('parted', on_update => 'error') \gset
UPDATE parted SET id = -id;
UPDATE parted SET id = -id, part = 4 - part;
UPDATE parted SET part = 4 - part;
\set VERBOSITY default

-- Any type, as a value and in the late table.
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE pair AS (mood mood, n int);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE typed (
  ts timestamptz, a bool, b "char", c int2, d int8, e float4, f float8, g numeric, h name,
  i char(4), j varchar, k bytea, l uuid, m interval, n timetz, o inet, p macaddr, q point,
  r polygon, s json, t jsonb, u int[], v text[], w mood, x mood[], y pair, z positive,
  aa int4range, ab nummultirange, ac varbit, ad tsvector, ae regclass, af tid, ag pg_lsn);
SELECT streamwin.create_stream('typed', 'ts') \gset
SELECT streamwin.create_window('typed_seen', streamwin.tumble('1 hour'), 'SELECT * FROM typed',
  emit_when_stalled => NULL) \gset
INSERT INTO typed VALUES
  ('2024-01-01', true, 'x', -1, -9e18, 'NaN', '-0', 1.500, 'name', 'ab', 'é', '\x00ff',
   'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '1 mon -2 days 3 s', '12:00+05:30', '::1/64',
   '08:00:2b:01:02:03', '(0.1,2)', '((0,0),(1,1),(1,0))', '{"a":  1}', '{"a": [null]}',
   '[0:1][2:3]={{1,2},{NULL,4}}', '{"",NULL}', 'glad', '{sad,NULL}', '(sad,)', 1, '[1,5)',
   '{[1,2),[3,)}', '101', 'a:1 b', 'pg_class', '(1,2)', '1/2');
INSERT INTO typed (ts) VALUES ('2024-01-01');
SELECT streamwin.advance_watermark('typed', '2024-01-02') \gset
SELECT streamwin.sync() \gset
SELECT count(*) AS same FROM typed t JOIN typed_seen seen
  ON ROW(window_start, window_end, t.*, true)::text = seen::text;
INSERT INTO typed TABLE typed;
SELECT streamwin.sync() \gset
SELECT count(*) AS same FROM typed_seen_late WHERE data IN (SELECT to_jsonb(t.*) FROM typed t);

-- More columns than a function can have arguments.
SELECT string_agg(format('c%s int DEFAULT %1$s', i), ', ') AS columns
FROM generate_series(1, 1200) i \gset
CREATE TABLE wide (ts timestamptz DEFAULT '2024-01-01', :columns, id int);
SELECT streamwin.create_stream('wide', 'ts') \gset
SELECT streamwin.create_window('wide_seen', streamwin.tumble('1 hour'),
  'SELECT count(*), sum(c1) AS c1, sum(c101) AS c101, sum(c1200) AS c1200, sum(id) AS id FROM wide',
  emit_when_stalled => NULL) \gset
INSERT INTO wide (id) SELECT generate_series(1, 10);
SELECT streamwin.sync() \gset
SELECT count, c1, c101, c1200, id FROM wide_seen_live;

-- Values that are compressed, out of line, or pointers into another table that is then emptied.
CREATE TABLE toasted (id int, ts timestamptz DEFAULT '2024-01-01', body text);
CREATE TABLE origin AS
  SELECT 1 AS id, repeat('x', 1000000) AS body
  UNION ALL SELECT 2, string_agg(md5(i::text), '') FROM generate_series(1, 20000) i;
CREATE TABLE digests AS SELECT id, md5(body) FROM origin;
SELECT streamwin.create_stream('toasted', 'ts') \gset
SELECT streamwin.create_window('toasted_seen', streamwin.tumble('1 hour'),
  'SELECT id, md5(max(body)) FROM toasted GROUP BY id', emit_when_stalled => NULL) \gset
BEGIN;
INSERT INTO toasted (id, body) TABLE origin;
TRUNCATE origin, toasted;
COMMIT;
SELECT streamwin.sync() \gset
SELECT id, s.md5 = d.md5 AS same FROM toasted_seen_live s JOIN digests d USING (id) ORDER BY id;

-- Dropping the schema leaves no definitions behind.
DROP SCHEMA capture CASCADE;
SELECT (SELECT count(*) FROM streamwin.streams) AS streams,
       (SELECT count(*) FROM streamwin.windows) AS windows;
