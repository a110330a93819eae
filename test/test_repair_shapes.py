"""Repair of every shape of window and query, and under every way of changing a row."""

import os
import random
import threading

import psycopg
import pytest

from harness import wait_until
from test_repair import (
    COLUMNS,
    KINDS,
    SESSION_ORACLE,
    T0,
    TOTALS,
    close_all,
    hop_oracle,
    insert,
    make_stream,
    make_window,
    random_change,
)

SEED = os.environ.get("STREAMWIN_SEED", 1)
REPAIR = ", on_late => 'repair'"
TUMBLED = "(SELECT *, date_bin('10 s', ts, 'epoch') AS s FROM events)"

SHAPES = {
    "cumulate": (
        "cumulate('40 s', '10 s')",
        TOTALS,
        """SELECT s, e, k, count(*), sum(v)
           FROM events, date_bin('40 s', ts, 'epoch') s,
                generate_series(s + '10 s', s + '40 s', '10 s') e
           WHERE ts < e AND v <> 13 GROUP BY s, e, k""",
    ),
    "long hop": ("hop('60 s', '5 s')", TOTALS, hop_oracle(60, 5)),
    "hop with holes": (
        "hop('4 s', '10 s')",
        TOTALS,
        f"""SELECT s, s + '4 s', k, count(*), sum(v) FROM {TUMBLED} e
            WHERE ts < s + '4 s' AND v <> 13 GROUP BY s, k""",
    ),
    "session with having": (
        "session('5 s')",
        TOTALS + " HAVING count(*) % 3 <> 0",
        SESSION_ORACLE + " HAVING count(*) % 3 <> 0",
    ),
    "top-n of a median": (
        "tumble('10 s')",
        """SELECT k, count(DISTINCT v) AS n, percentile_disc(0.5) WITHIN GROUP (ORDER BY v) AS total
           FROM events GROUP BY k ORDER BY 3, 1 LIMIT 2""",
        f"""SELECT s, s + '10 s', k, n, m
            FROM (SELECT *, rank() OVER (PARTITION BY s ORDER BY m, k)
                  FROM (SELECT s, k, count(DISTINCT v) AS n,
                               percentile_disc(0.5) WITHIN GROUP (ORDER BY v) AS m
                        FROM {TUMBLED} e GROUP BY s, k) g) r WHERE rank <= 2""",
    ),
    "join": (
        "tumble('10 s')",
        "SELECT k, count(*) AS n, sum(e.v * o.v) AS total FROM events e FULL JOIN other o USING (k)"
        " GROUP BY k",
        f"""SELECT s, s + '10 s', k, count(*), sum(e.v * o.v)
            FROM {TUMBLED} e FULL JOIN {TUMBLED.replace("events", "other")} o USING (s, k)
            GROUP BY s, k""",
    ),
}


class Either:
    """Sends each statement about events to one of two streams."""

    def __init__(self, db, rng):
        self.db, self.rng = db, rng

    def execute(self, sql):
        self.db.execute(sql.replace("events", self.rng.choice(["events", "other"])))


@pytest.mark.parametrize("relaxed", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_repaired(db, shape, relaxed):
    spec, query, oracle = SHAPES[shape]
    rng = random.Random(f"{SEED} {shape} {relaxed}")
    make_stream(db, index=not relaxed)
    db.execute("""CREATE TABLE other (LIKE events INCLUDING ALL);
                  SELECT streamwin.create_stream('other', 'ts')""")
    options = ", allowed_lateness => '12 s', emit_every => '5 ms'" if relaxed else ""
    make_window(db, "w", spec, query, REPAIR + options)
    for step in range(120):
        random_change(Either(db, rng) if shape == "join" else db, rng, step * 1.5)
        if rng.random() < 0.15:
            db.sync()
            db.assert_same(f"SELECT {COLUMNS} FROM w_live", oracle)
    db.execute("SELECT streamwin.advance_watermark('other', '2026-01-01')")
    close_all(db)
    assert db.assert_same(f"SELECT {COLUMNS} FROM w", oracle) > 10
    assert db.rows("SELECT * FROM streamwin.verify('w')") == []
    assert db.rows("SELECT * FROM w_late WHERE repaired_at IS NULL") == []


@pytest.mark.parametrize("unit", ["day", "month"])
def test_calendar_windows_across_clock_changes(db, unit):
    db.execute("SET TimeZone = 'Europe/Berlin'")
    make_stream(db)
    make_window(db, "w", f"tumble('1 {unit}')", options=REPAIR)
    load = f"""INSERT INTO events (ts, k, v)
               SELECT t, 1, 1 FROM generate_series({T0}, '2025-11-15', %s::interval) t"""
    db.execute(load, ["7 h"])
    db.execute(load, ["23 h"])
    db.execute("UPDATE events SET ts = ts + '25 h', v = 2 WHERE id % 41 = 0")
    close_all(db)
    db.assert_same(
        f"SELECT {COLUMNS} FROM w",
        f"""SELECT s, s + '1 {unit}', k, count(*), sum(v)
            FROM events, date_trunc('{unit}', ts) s GROUP BY s, k""",
    )


def test_every_late_row_of_one_repair_is_marked(db):
    make_stream(db)
    make_window(db, "w", "hop('60 s', '10 s')", options=REPAIR)
    insert(db, (25, 1, 1), (55, 1, 1))
    insert(db, (15, 1, 1), (35, 1, 1))
    db.sync()
    assert db.rows("SELECT count(*), count(repaired_at) FROM w_late") == [(2, 2)]


@pytest.mark.parametrize("partitioned", [False, True])
def test_savepoints_merge_and_upserts(db, partitioned):
    db.execute(
        "CREATE TABLE events (id int PRIMARY KEY, ts timestamptz, k int, v int)"
        + """ PARTITION BY RANGE (id);
              CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (100);
              CREATE TABLE high PARTITION OF events DEFAULT"""
        * partitioned
    )
    db.execute("SELECT streamwin.create_stream('events', 'ts')")
    make_window(db, "w", "tumble('10 s')", options=REPAIR)
    rows = f"SELECT i, {T0} + i * interval '3 s', i % 2, i FROM generate_series"
    for change in (
        f"INSERT INTO events {rows}(1, 20) i",
        f"INSERT INTO events {rows}(10, 30) i ON CONFLICT (id) DO UPDATE SET v = events.v * 2",
        f"""MERGE INTO events USING ({rows}(1, 40) i) s(id, ts, k, v) ON s.id = events.id
            WHEN MATCHED AND s.k = 0 THEN UPDATE SET id = s.id + 100, ts = s.ts + '11 s'
            WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.ts, s.k, s.v)""",
        """BEGIN; UPDATE events SET v = 1 WHERE id = 1;
           SAVEPOINT a; UPDATE events SET ts = ts - interval '1 h'; ROLLBACK TO a;
           SAVEPOINT b; UPDATE events SET ts = ts + '20 s' WHERE id = 3; RELEASE b;
           UPDATE events SET k = 7 WHERE id IN (3, 39); COMMIT""",
        "BEGIN; UPDATE events SET ts = ts + '1 h'; ROLLBACK",
        f"INSERT INTO events {rows}(41, 45) i; UPDATE events SET v = 0 WHERE id = 43",
    ):
        db.execute(change)
        db.sync()
        db.assert_same(f"SELECT {COLUMNS} FROM w_live", hop_oracle(10, 10))
    db.execute("SELECT streamwin.refresh('w')")
    assert db.value("SELECT sum(rows) FROM streamwin.window_tally") == 45


def test_alter_stream_between_updates(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')")
    insert(db, *[(s * 3, 1, s) for s in range(12)])
    db.execute("SELECT streamwin.pause_window('w')")
    db.execute("""
        UPDATE events SET v = v + 100 WHERE id IN (1, 12);
        SELECT streamwin.alter_stream('events', columns => '{k,v}', source_column => 'k');
        UPDATE events SET v = v + 100, note = 'x' WHERE id IN (5, 11)""")
    db.execute("ALTER TABLE events RENAME note TO remark; ALTER TABLE events ADD extra int")
    db.execute("SELECT streamwin.alter_stream('events', columns => NULL)")
    db.execute("UPDATE events SET ts = ts + '10 s', extra = 1 WHERE id = 6")
    db.execute("SELECT streamwin.resume_window('w')")
    close_all(db)
    db.assert_same(f"SELECT {COLUMNS} FROM w", hop_oracle(10, 10))


def test_delete_in_one_open_window_does_not_stop_repair_of_another(db):
    make_stream(db, ", max_future => NULL")
    db.execute("SELECT streamwin.alter_stream('events', out_of_orderness => '1 h')")
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 1), (2, 1, 2), (21, 1, 4))
    db.execute("DELETE FROM events WHERE v = 1")
    db.execute("UPDATE events SET v = 8 WHERE v = 4")
    close_all(db)
    assert db.value("SELECT array_agg(total ORDER BY window_start) FROM w") == [3, 8]
    assert db.rows("SELECT * FROM w_late") == []


def test_rows_from_before_a_window_without_backfill(db):
    """Only a window that is recomputed takes them in, and it then notices their removal."""
    make_stream(db)
    db.execute("SELECT streamwin.alter_stream('events', out_of_orderness => '1 h')")
    insert(db, (1, 1, 1), (11, 1, 2))
    make_window(db, "w", "tumble('10 s')", options=", backfill => false")
    insert(db, (12, 1, 4))
    db.execute("UPDATE events SET v = 8 WHERE v = 4")
    close_all(db)
    assert db.rows("SELECT total FROM w") == [(10,)]
    db.execute("DELETE FROM events WHERE v = 2")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        db.execute("SELECT streamwin.refresh('w')")


def test_refresh_does_not_take_a_pending_update_for_a_removal(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 1), (2, 1, 2), (11, 1, 4))
    close_all(db)
    db.execute("SELECT streamwin.pause_window('w')")
    move = "UPDATE events SET ts = ts + '10 s' WHERE v = 2"
    with pytest.raises(psycopg.errors.ActiveSqlTransaction):
        db.execute(f"{move}; SELECT streamwin.refresh('w', force => true)")
    db.execute(move)
    db.execute("SELECT streamwin.refresh('w')")
    db.assert_same(f"SELECT {COLUMNS} FROM w", hop_oracle(10, 10))
    db.execute("SELECT streamwin.resume_window('w')")
    db.sync()
    tallies = "SELECT array_agg(rows ORDER BY from_time) FROM streamwin.window_tally"
    assert db.value(tallies) == [1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_scattered_changes_share_a_scan_and_touch_nothing_else(db, kind):
    make_stream(db, index=False)
    make_window(db, "w", KINDS[kind][0])
    insert(db, *[(s * 50, 1, 1) for s in range(400)])
    close_all(db)
    insert(db, (51, 1, 100))
    db.execute("DELETE FROM events WHERE id = 4")
    db.execute("UPDATE events SET v = 2 WHERE id % 2 = 1 AND v = 1")
    db.sync()
    copies = 3 if kind == "hop" else 1
    assert db.rows("SELECT total, count(*) FROM w GROUP BY 1 ORDER BY 1") == [
        (1, 200 * copies),
        (2, 200 * copies),
    ]
    assert db.rows("SELECT reason, repaired_at FROM w_late") == [("late", None)]
    db.end_worker()
    assert db.value("SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'events'") < 20


def test_verify_overlooks_the_last_bits_of_floats(db):
    db.execute("""CREATE TABLE events (ts timestamptz, r real, d float8);
                  SELECT streamwin.create_stream('events', 'ts')""")
    make_window(db, "w", "tumble('10 s')", "SELECT sum(r) AS r, sum(d) AS d FROM events")
    db.execute(f"INSERT INTO events VALUES ({T0}, 123.45001, 1.2345678950001)")
    close_all(db)
    db.execute("UPDATE w SET r = 123.44999, d = 1.2345678949999")
    assert db.rows("SELECT * FROM streamwin.verify('w')") == []
    db.execute("UPDATE w SET r = 123.3")
    assert db.value("SELECT count(*) FROM streamwin.verify('w')") == 2


def test_max_emit_rate_paces_repair(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')", options=REPAIR)
    close_all(db)
    db.execute("SELECT streamwin.alter_window('w', max_emit_rate => 0.001)")
    insert(db, *[(s * 10, 1, 1) for s in range(10)])
    assert wait_until(lambda: db.value("SELECT count(*) FROM w"), "a result") == 1
    db.execute("SELECT streamwin.alter_window('w', max_emit_rate => NULL)")
    db.sync()
    assert db.value("SELECT count(*) FROM w") == 10


def test_refresh_ahead_of_the_worker_shows_no_session_twice(db):
    make_stream(db)
    make_window(db, "w", "session('5 s')")
    insert(db, (0, 1, 1), (4, 1, 2), (8, 1, 4), (12, 1, 8))
    db.sync()
    db.execute("SELECT streamwin.pause_window('w')")
    db.execute("UPDATE events SET k = 2 WHERE v = 2")
    db.execute("SELECT streamwin.refresh('w')")
    assert db.value("SELECT sum(total) FROM w_live") == 15
    db.execute("SELECT streamwin.resume_window('w')")
    db.sync()
    db.assert_same(f"SELECT {COLUMNS} FROM w_live", KINDS["session"][1])


@pytest.mark.parametrize("kind", ["hop", "session"])
def test_alter_and_refresh_among_writers_and_readers(db, kind):
    spec, oracle = KINDS[kind]
    make_stream(db)
    make_window(db, "w", spec, options=REPAIR)
    make_window(db, "up", "tumble('1 min')", "SELECT sum(total) AS total FROM w")
    done = threading.Event()
    errors = []

    def repeat(action):
        rng = random.Random(f"{SEED} {threading.current_thread().name}")
        with db.another() as connection:
            step = 0
            while not done.wait(0.002):
                step += 1
                try:
                    action(connection, rng, step * 0.3)
                except psycopg.Error as error:
                    if "events" not in str(error) or error.sqlstate != "40P01":
                        errors.append(error)

    def read(connection, *_):
        repeats = "SELECT FROM w_live GROUP BY window_start, k HAVING count(*) > 1"
        errors.extend(connection.rows(repeats))

    threads = [
        threading.Thread(target=repeat, args=[action])
        for action in (random_change, random_change, read)
    ]
    for thread in threads:
        thread.start()
    try:
        for _ in range(4):
            other = TOTALS.replace("13", "12")
            with db.transaction(force_rollback=True):
                db.execute("SELECT streamwin.alter_window('w', query => %s)", [other])
            for query in (other, TOTALS):
                db.execute("SELECT streamwin.alter_window('w', query => %s)", [query])
                db.sync()
            db.end_worker()

        for name in ("w", "up") * 4:
            db.execute("SELECT streamwin.refresh(%s)", [name])
            db.sync()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert errors == []
    close_all(db)
    db.assert_same(f"SELECT {COLUMNS} FROM w", oracle)
    assert db.value("SELECT sum(total) FROM up") == db.value("SELECT sum(total) FROM w")
    assert db.rows("SELECT * FROM streamwin.verify('up')") == []


@pytest.mark.parametrize("kind", ["tumble", "session"])
def test_crash_during_and_after_repair_of_open_windows(cluster, kind):
    spec, oracle = KINDS[kind]
    with cluster.connect() as db:
        make_stream(db)
        make_window(db, "w", spec, options=", allowed_lateness => '1 h'")
        insert(db, *[(s * 4, s % 3, 1) for s in range(20)])
        db.sync()
        db.execute("""
            CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(600) FROM brake; RETURN NEW; END';
            CREATE TABLE brake AS SELECT;
            CREATE TRIGGER hang AFTER INSERT ON w FOR EACH ROW EXECUTE FUNCTION hang()""")
        db.execute("UPDATE events SET v = 2 WHERE id % 3 = 0")
        hung = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE 'repair%'"
        wait_until(lambda: db.rows(hung), "the repair")
        db.execute("DELETE FROM brake")
    cluster.restart("immediate")
    with cluster.connect() as db:
        db.sync()
        insert(db, (77, 1, 5))
    cluster.restart("immediate")
    with cluster.connect() as db:
        db.sync()
        db.assert_same(f"SELECT {COLUMNS} FROM w_live", oracle)


@pytest.mark.parametrize("kind", KINDS)
def test_refresh_goes_in_parts_and_shows_how_far_it_is(db, kind):
    make_stream(db)
    db.execute(f"""INSERT INTO events (ts, k, v)
                   SELECT {T0} + i / 1000 * interval '4 s', i / 1000 % 7 / 4, 1
                   FROM generate_series(1, 120000) i""")
    make_window(db, "w", KINDS[kind][0])
    close_all(db)
    db.execute("""
        CREATE TABLE good AS TABLE w;
        DELETE FROM w;
        CREATE TABLE seen (activity text);
        CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM pg_stat_clear_snapshot();
            INSERT INTO seen SELECT query FROM pg_stat_activity WHERE pid = pg_backend_pid();
            RETURN NULL;
        END $$;
        CREATE TRIGGER look AFTER INSERT ON w FOR EACH ROW EXECUTE FUNCTION look()""")
    db.execute("SELECT streamwin.refresh('w')")
    db.assert_same("TABLE w", "TABLE good")
    first, second = db.value("SELECT array_agg(DISTINCT activity) FROM seen")
    assert first == "refreshing window w: 0 of 120000 rows"
    assert 100000 <= int(second.split()[3]) < 120000


def test_refresh_follows_a_chain_of_changed_sessions(db):
    make_stream(db, index=False)
    make_window(db, "w", "session('5 s')")
    close_all(db)
    insert(db, *[(s * 4, s % 7 // 4, 1) for s in range(140)])
    db.sync()
    db.execute("SELECT streamwin.refresh('w', '2025-01-01 00:04:00+00', '2025-01-01 00:04:01+00')")
    assert db.assert_same(f"SELECT {COLUMNS} FROM w", SESSION_ORACLE) == 40


@pytest.mark.parametrize("kind", KINDS)
def test_expired_results_are_neither_missed_nor_brought_back(db, kind):
    spec, oracle = KINDS[kind]
    kept = f"SELECT * FROM ({oracle}) o(s, e) WHERE e > {T0} + interval '930 s'"
    make_stream(db)
    make_window(db, "w", spec, options=REPAIR + ", keep_results => '1 min'")
    insert(db, *[(s * 10, 1, 1) for s in range(100)])
    db.sync()
    wait_until(lambda: db.value("SELECT count(*) < 10 FROM w"), "the results to expire")
    wait_until(lambda: db.value("SELECT count(*) < 12 FROM streamwin.window_tally"), "the tallies")
    db.execute(f"ALTER TABLE w ADD CHECK (window_end > {T0} + interval '930 s')")

    insert(db, (1, 1, 1), (961, 1, 1))
    db.execute("UPDATE events SET v = 2 WHERE id IN (5, 97)")
    db.sync()
    db.execute("SELECT streamwin.refresh('w')")
    assert db.rows("SELECT * FROM streamwin.verify('w')") == []
    db.assert_same(f"SELECT {COLUMNS} FROM w_live", kept)


def test_sync_does_not_wait_for_later_repairs(db):
    """The first window needs another repair before each one is over."""
    make_stream(db)
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 100), (11, 1, 1), (21, 1, 1))
    close_all(db)
    db.execute("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.03); RETURN NEW; END';
        CREATE TRIGGER dawdle BEFORE INSERT ON w FOR EACH ROW EXECUTE FUNCTION dawdle()""")
    done = threading.Event()

    def keep_updating():
        with db.another() as writer:
            while not done.wait(0.002):
                writer.execute("UPDATE events SET v = v + 1 WHERE id = 1")

    writer = threading.Thread(target=keep_updating)
    writer.start()
    try:
        wait_until(lambda: db.value("SELECT max(total) > 100 FROM w"), "the first repair")
        db.execute("UPDATE events SET v = 2 WHERE id = 3")
        db.execute("SELECT streamwin.sync('20 s')")
        assert db.value("SELECT total FROM w ORDER BY window_start DESC LIMIT 1") == 2
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("still_open", [True, False])
def test_session_that_takes_in_a_final_one_replaces_it(db, still_open):
    """Late rows join the two sessions, once an UPDATE has the second recomputed."""
    make_stream(db)
    make_window(db, "w", "session('5 s')")
    insert(db, (1, 1, 1), (30, 2, 1))
    insert(db, *[(s, 1, 1) for s in (5, 9, 13, 17, 21)])
    insert(db, (26, 1, 1), (29, 1, 2))
    if not still_open:
        close_all(db)
    db.execute("UPDATE events SET v = 3 WHERE v = 2")
    db.sync()
    close_all(db)
    db.assert_same(f"SELECT {COLUMNS} FROM w", SESSION_ORACLE)
    assert db.rows("SELECT count(*), count(repaired_at) FROM w_late") == [(5, 5)]
