-- Which queries are refused, and how the others run.
SET client_min_messages = warning;
CREATE SCHEMA queries;
SET search_path = queries;
\pset format unaligned
\pset tuples_only on

CREATE TABLE s (ts timestamptz, k int, v int, t text, n numeric, j json);
CREATE TABLE other (ts timestamptz, k int, v int) PARTITION BY RANGE (ts);
CREATE TABLE lookup (k int, label text, n numeric);
CREATE TEMP TABLE scratch (k int);
SELECT streamwin.create_stream('s', 'ts'), streamwin.create_stream('other', 'ts');

-- Returns the explanation or the error, and leaves no window behind.
CREATE FUNCTION try(query text, spec streamwin.window_spec = streamwin.tumble('1 minute'))
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    explanation text;
    detail text;
    hint text;
BEGIN
    PERFORM streamwin.create_window('w', spec, query);
    explanation := streamwin.explain('w');
    RAISE EXCEPTION 'undo';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RETURN coalesce(explanation, concat_ws(E'\n  ', SQLSTATE || ' ' || SQLERRM, detail, hint));
END $$;

-- Refused
SELECT try('SELECT count(*) FROM lookup');
SELECT try('DELETE FROM s');
SELECT try('SELECT k FROM s; SELECT k FROM s');
SELECT try('SELECT k INTO copy FROM s');
SELECT try('WITH gone AS (DELETE FROM lookup RETURNING k) SELECT k FROM s JOIN gone USING (k)');
SELECT try('SELECT k FROM s FOR UPDATE');
SELECT try('SELECT k FROM s WHERE k IN (SELECT k FROM lookup FOR SHARE)');
SELECT try('SELECT k FROM s JOIN scratch USING (k)');
SELECT try('SELECT max(ctid) FROM s');
SELECT try('SELECT k FROM (SELECT k FROM other WHERE tableoid > 0) o');
SELECT try('SELECT k FROM s TABLESAMPLE bernoulli (10)');
SELECT try('SELECT k FROM ONLY other');
SELECT try('SELECT min(ts) AS window_start FROM s');
SELECT try('SELECT sum(k), sum(v) FROM s');
SELECT try('SELECT ROW(k, v) AS pair FROM s');
SELECT try('SELECT k FROM s', streamwin.session('1 minute'));
SELECT try('SELECT k FROM s GROUP BY ROLLUP (k)', streamwin.session('1 minute'));
SELECT try('SELECT k FROM s JOIN other USING (k) GROUP BY k', streamwin.session('1 minute'));
SELECT try('SELECT label FROM s JOIN lookup USING (k) GROUP BY label', streamwin.session('1 minute'));
SELECT streamwin.window_start();

-- Aggregated on arrival
SELECT try('SELECT k, count(*), avg(v), sum(v) FROM s WHERE v > 0 GROUP BY k HAVING max(t) > ''a''');
SELECT try('SELECT lower(t), count(DISTINCT k) FILTER (WHERE v = 1) FROM s GROUP BY 1 ORDER BY 2 LIMIT 3');
SELECT try('SELECT corr(k, v) FROM s');
SELECT try('SELECT sum(v * random()) FROM s');
SELECT try('SELECT k, t, sum(n) FROM s GROUP BY CUBE (k, t)');
SELECT try('SELECT label, sum(v) FROM s LEFT JOIN lookup USING (k) GROUP BY label');
SELECT try('SELECT t, sum(o.v) FROM s JOIN other o USING (k) WHERE s.v > 0 GROUP BY t');

-- Buffered
SELECT try('SELECT k, t FROM s');
SELECT try('SELECT string_agg(t, '','') FROM s');
SELECT try('SELECT sum(DISTINCT v) FROM s');
SELECT try('SELECT count(DISTINCT v) FROM s GROUP BY ROLLUP (k)');
SELECT try('SELECT count(*) FROM s a JOIN s b USING (k)');
SELECT try('SELECT sum(v) FROM lookup LEFT JOIN s USING (k)');
SELECT try('SELECT sum(v) FROM s JOIN lookup USING (n)');
SELECT try('SELECT sum(s.v * o.v) FROM s JOIN other o USING (k)');
SELECT try('SELECT count(*) FROM s, json_array_elements(j)');

DROP SCHEMA queries CASCADE;
