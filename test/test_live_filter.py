"""A condition on a live view selects the same rows whether or not it saves work."""

import psycopg
import pytest

QUERY = """SELECT count(*) AS n, t, k, e, x, max(t) AS top, count(DISTINCT v) AS values
           FROM s GROUP BY k, t, e, x HAVING count(*) > 1"""
SPECS = ["tumble('1 min')", "hop('2 min', '30 s')", "session('9 s')", "count_window(50)"]
CONDITIONS = [
    "k = 7",
    "k = 7::bigint AND t = 'b'",
    "k = 1000",
    "k IS NULL",
    "k IN (1, 2, NULL) OR t > 'b'",
    "k NOT IN (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)",
    "k BETWEEN 3 AND 5 AND n > 3",
    "k = 3 OR n > 3",
    "t IS DISTINCT FROM 'a' AND k / 2 = 2",
    "e = 'glad' AND x = 1",
    "k = (SELECT 4)",
    "window_start >= '2025-01-01' AND top = 'c'",
]


def load(db, spec, options=""):
    db.execute(f"""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE s (ts timestamptz, k int, t varchar(5), e mood, x numeric, v int);
        SELECT streamwin.create_stream('s', 'ts');
        SELECT streamwin.create_window('w', streamwin.{spec}, $${QUERY}$$ {options});
        INSERT INTO s
        SELECT timestamptz '2025-01-01' + i * interval '10 ms', nullif(i % 19, 0),
               chr(97 + i % 3), (enum_range(NULL::mood))[i % 2 + 1], i % 5, i % 1000
        FROM generate_series(1, 15000) i""")
    db.sync()
    db.execute("CREATE TABLE whole AS TABLE w_live")
    assert db.value("SELECT count(*) FROM whole WHERE NOT is_closed") > 500


def compare(db):
    for condition in CONDITIONS:
        db.assert_same(*(f"SELECT * FROM {t} WHERE {condition}" for t in ("w_live", "whole")))


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("parallelism", [1, 2])
def test_conditions(db, spec, parallelism):
    load(db, spec, f", parallelism => {parallelism}")
    compare(db)
    db.execute("SELECT streamwin.pause_window('w')")
    db.end_worker()
    compare(db)


def test_state_on_disk(cluster):
    cluster.configure({"streamwin.max_state_memory": "64kB"})
    cluster.restart()
    with cluster.connect() as db:
        load(db, SPECS[1])
        assert db.value("SELECT spill_bytes FROM streamwin.windows") > 0
        compare(db)


def test_parameters_and_joins(db):
    load(db, SPECS[0])
    db.execute("""
        SET plan_cache_mode = force_generic_plan;
        CREATE FUNCTION rows_of(wanted int) RETURNS bigint LANGUAGE plpgsql AS
            'BEGIN RETURN (SELECT sum(n) FROM w_live WHERE k IN (wanted, 1)); END'""")
    assert db.assert_same(
        """SELECT j, rows_of(j), (SELECT sum(n) FROM w_live WHERE k = j)
           FROM generate_series(1, 4) j""",
        """SELECT j, (SELECT sum(n) FROM whole WHERE k IN (j, 1)),
                  (SELECT sum(n) FROM whole WHERE k = j) FROM generate_series(1, 4) j""",
    )
    assert db.rows("EXPLAIN VERBOSE SELECT * FROM w_live WHERE k = 1")


def load_failing(db, keys):
    """Computing the group of a key that comes only once raises an error."""
    db.execute("""
        CREATE TABLE s (ts timestamptz, k int);
        SELECT streamwin.create_stream('s', 'ts');
        SELECT streamwin.create_window('w', streamwin.tumble('1 day'),
            'SELECT k, 1 / (count(*) - 1) AS fails FROM s GROUP BY k')""")
    db.copy_rows("s", [("2025-01-01", k) for k in keys])
    db.sync()


def test_only_the_wanted_groups_are_computed(db):
    load_failing(db, [1, 2, 2])
    assert db.rows("SELECT fails FROM w_live WHERE k = 2") == [(1,)]
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute("SELECT fails FROM w_live WHERE k < 3")


def test_a_readers_function_keeps_the_readers_rights(db):
    load(db, SPECS[0])
    db.execute("""
        GRANT SELECT ON w_live TO pg_monitor;
        SET ROLE pg_monitor;
        SET plan_cache_mode = force_generic_plan;
        CREATE FUNCTION pg_temp.same(k int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
            $$BEGIN ASSERT current_user = 'pg_monitor'; RETURN k; END$$;
        PREPARE q (int) AS
            SELECT count(*) FROM w_live WHERE pg_temp.same(k) = 1 AND k = pg_temp.same($1)""")
    assert db.value("EXECUTE q (1)") > 0


def test_a_slow_condition_does_not_hold_up_the_window(db):
    load_failing(db, [n // 2 for n in range(2001)])
    db.execute("""
        SET plan_cache_mode = force_generic_plan;
        PREPARE q (int[]) AS SELECT count(fails) FROM w_live WHERE k = ANY ($1)""")

    # Only a reader that has let go of the worker's state computes the last group, and raises.
    with pytest.raises(psycopg.errors.DivisionByZero):
        db.execute("EXECUTE q (array_fill(-1, '{2000000}'))")
