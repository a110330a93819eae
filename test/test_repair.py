"""Repair, refresh, verify and alter_window, against plain SQL over the table."""

import os
import random

import psycopg
import pytest

T0 = "timestamptz '2025-01-01 00:00:00+00'"
TOTALS = "SELECT k, count(*) AS n, sum(v) AS total FROM events WHERE v <> 13 GROUP BY k"
COLUMNS = "window_start, window_end, k, n, total"


def hop_oracle(size, slide):
    return f"""
        SELECT start, start + interval '{size} s', k, count(*), sum(v)
        FROM events, generate_series(0, {size // slide - 1}) i,
             LATERAL (SELECT date_bin('{slide} s', ts, 'epoch') - i * interval '{slide} s') s(start)
        WHERE v <> 13 AND ts IS NOT NULL GROUP BY start, k"""


SESSION_ORACLE = """
    SELECT min(ts), max(ts) + interval '5 s', k, count(*), sum(v)
    FROM (SELECT *, count(*) FILTER (WHERE opens) OVER (PARTITION BY k ORDER BY ts) AS number
          FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY k ORDER BY ts) > '5 s' AS opens
                FROM events WHERE v <> 13 AND ts IS NOT NULL) marked) numbered
    GROUP BY k, number"""

KINDS = {
    "tumble": ("tumble('10 s')", hop_oracle(10, 10)),
    "hop": ("hop('30 s', '10 s')", hop_oracle(30, 10)),
    "session": ("session('5 s')", SESSION_ORACLE),
}


def make_stream(db, options="", index=True):
    db.execute("CREATE TABLE events (id serial, ts timestamptz, k int, v int, note text)")
    if index:
        db.execute("CREATE INDEX ON events (ts)")
    db.execute(f"SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '0'{options})")


def make_window(db, name, spec, query=TOTALS, options=""):
    db.execute(f"SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$${options})")


def insert(db, *rows):
    """Rows of (second, k, v), in one transaction."""
    values = ", ".join(f"({T0} + interval '{s} s', {k}, {v})" for s, k, v in rows)
    db.execute(f"INSERT INTO events (ts, k, v) VALUES {values}")


def close_all(db):
    db.execute("SELECT streamwin.advance_watermark('events', '2026-01-01')")
    db.sync()


def random_change(db, rng, now):
    choice = rng.random()
    if choice < 0.5:
        insert(
            db,
            *[(now + rng.uniform(0, 3), rng.randrange(4), rng.randrange(20))] * rng.randint(1, 2),
        )
    elif choice < 0.7:
        insert(db, (now - rng.uniform(0, 90), rng.randrange(4), rng.randrange(20)))
    else:
        change = rng.choice(
            [
                "v = (v + 7) % 20",
                "k = (k + 1) % 4",
                "ts = ts - interval '11 s'",
                "ts = ts + interval '4 s'",
            ]
        )
        db.execute(f"UPDATE events SET {change} WHERE id % 23 = {rng.randrange(23)}")


@pytest.mark.parametrize(
    "options", ["", ", allowed_lateness => '15 s', emit_every => '5 ms'", ", parallelism => 2"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_late_rows_and_updates_are_repaired(db, kind, options):
    spec, oracle = KINDS[kind]
    rng = random.Random(f"{os.environ.get('STREAMWIN_SEED', 1)} {kind} {options}")
    make_stream(db)
    make_window(db, "w", spec, options=", on_late => 'repair'" + options)
    for step in range(120):
        random_change(db, rng, step * 1.5)
        if rng.random() < 0.2:
            db.sync()
            db.assert_same(f"SELECT {COLUMNS} FROM w_live", oracle)
    close_all(db)
    assert db.assert_same(f"SELECT {COLUMNS} FROM w", oracle) > 20
    assert db.rows("SELECT * FROM streamwin.verify('w')") == []
    assert db.value("SELECT count(*) > 0 AND count(repaired_at) = count(*) FROM w_late")


def test_cascade_through_crashes(cluster):
    rng = random.Random(os.environ.get("STREAMWIN_SEED", 1))
    with cluster.connect() as db:
        make_stream(db)
        make_window(
            db, "w1", "tumble('2 s')", options=", on_late => 'repair', allowed_lateness => '3 s'"
        )
        for name, below, size in (("w2", "w1", 10), ("w3", "w2", 60)):
            query = f"SELECT k, sum(n) AS n, sum(total) AS total FROM {below} GROUP BY k"
            make_window(db, name, f"tumble('{size} s')", query)
    for part in range(5):
        with cluster.connect() as db:
            for step in range(60):
                random_change(db, rng, (part * 60 + step) * 1.5)
        if part % 2:
            cluster.restart("immediate")
        else:
            cluster.terminate_worker()

    with cluster.connect() as db:
        close_all(db)
        for name, size in (("w1", 2), ("w2", 10), ("w3", 60)):
            db.assert_same(f"SELECT {COLUMNS} FROM {name}", hop_oracle(size, size))
            assert db.rows(f"SELECT * FROM streamwin.verify('{name}')") == []

        db.execute(f"UPDATE w3 SET n = -1 WHERE k = 0 AND window_start = {T0} + interval '1 min'")
        found = db.rows(
            "SELECT difference, (data->'n')::int < 0 FROM streamwin.verify('w3') ORDER BY 1"
        )
        assert found == [("missing", False), ("unexpected", True)]
        db.execute("SELECT streamwin.refresh('w3')")
        db.assert_same(f"SELECT {COLUMNS} FROM w3", hop_oracle(60, 60))


@pytest.mark.parametrize("kind", KINDS)
def test_refresh_counts_late_rows_and_rewrites_nothing_else(db, kind):
    spec, oracle = KINDS[kind]
    make_stream(db)
    make_window(db, "w", spec)
    insert(db, (1, 1, 1), (9, 1, 2), (101, 1, 3), (101, 2, 4))
    close_all(db)
    untouched = f"SELECT ctid::text FROM w WHERE window_end > {T0} + interval '1 min' ORDER BY 1"
    before = db.rows(untouched)
    insert(db, (5, 1, 10))
    db.sync()
    assert db.rows("SELECT * FROM streamwin.verify('w')") != []

    db.execute("SELECT streamwin.refresh('w', '2025-01-01', '2025-01-02')")
    db.assert_same(f"SELECT {COLUMNS} FROM w", oracle)
    assert db.rows(untouched) == before
    assert db.value("SELECT repaired_at IS NOT NULL FROM w_late")


def test_removed_rows_never_spoil_a_result(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')", options=", on_late => 'repair'")
    insert(db, (1, 1, 1), (2, 1, 2), (11, 1, 4), (12, 1, 8))
    close_all(db)
    totals = "SELECT array_agg(total ORDER BY window_start) FROM w"
    db.execute("DELETE FROM events WHERE v = 1")

    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="rows have been removed"):
        db.execute("SELECT streamwin.refresh('w')")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="have been removed"):
        db.execute("UPDATE events SET v = 0 WHERE v = 2")
    insert(db, (3, 1, 100), (14, 1, 100))
    db.execute("UPDATE events SET v = 5 WHERE v = 4")
    db.sync()
    assert db.value(totals) == [3, 113]
    assert db.value(
        "SELECT array_agg(repaired_at IS NOT NULL ORDER BY event_time) FROM w_late"
    ) == [False, True]

    db.execute("SELECT streamwin.refresh('w', force => true)")
    db.execute("UPDATE events SET v = 0 WHERE v = 2")
    db.sync()
    assert db.value(totals) == [100, 113]


def test_change_that_the_writer_could_not_check_is_reported(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 1), (2, 1, 2))
    close_all(db)
    with db.transaction():
        db.execute("UPDATE events SET v = 5 WHERE v = 2")
        db.execute("DELETE FROM events WHERE v = 1")
    db.sync()
    assert db.value("SELECT total FROM w") == 3
    assert "have been removed" in db.value("SELECT detail FROM w_late WHERE reason = 'error'")


def test_update_is_refused_only_where_repair_is_impossible(db):
    make_stream(db)
    make_window(db, "sums", "tumble('10 s')")
    make_window(db, "pairs", "count_window(2)", "SELECT k, count(*) AS n FROM events GROUP BY k")
    insert(db, (1, 1, 1))
    db.execute("UPDATE events SET v = 2, note = 'read by no window'")
    with pytest.raises(psycopg.errors.FeatureNotSupported, match='"pairs" cannot be recomputed'):
        db.execute("UPDATE events SET k = 2")
    db.execute("UPDATE events SET note = NULL")
    close_all(db)
    assert db.value("SELECT total FROM sums") == 2
    assert db.rows("SELECT * FROM pairs_late") == []


def test_row_updated_out_of_time_is_in_the_late_table(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 1), (11, 1, 2))
    db.execute("UPDATE events SET ts = NULL WHERE v = 1")
    close_all(db)
    db.assert_same(f"SELECT {COLUMNS} FROM w", hop_oracle(10, 10))
    assert db.rows("SELECT reason, data->'v' FROM w_late") == [("no_time", 1)]


def test_update_across_partitions(db):
    db.execute("""
        CREATE TABLE events (ts timestamptz, k int, v int) PARTITION BY LIST (k);
        CREATE TABLE one PARTITION OF events FOR VALUES IN (1);
        CREATE TABLE two PARTITION OF events FOR VALUES IN (2);
        SELECT streamwin.create_stream('events', 'ts')""")
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 1), (2, 1, 2), (31, 2, 4))
    db.execute("UPDATE events SET k = 3 - k WHERE v > 1")
    close_all(db)
    db.assert_same(f"SELECT {COLUMNS} FROM w", hop_oracle(10, 10))


@pytest.mark.parametrize(
    ("column", "options", "value"),
    [
        ("timestamp", ", timezone => 'Asia/Kathmandu'", "t AT TIME ZONE 'Asia/Kathmandu'"),
        ("date", ", timezone => 'America/New_York'", "t::date"),
        ("bigint", ", time_unit => 'ns'", "extract(epoch FROM t) * 1e9"),
        ("float8", ", time_unit => 's'", "extract(epoch FROM t)"),
    ],
)
def test_history_loads_into_a_live_stream(db, column, options, value):
    db.execute(f"CREATE TABLE events (ts {column}, v int)")
    db.execute(f"SELECT streamwin.create_stream('events', 'ts'{options})")
    make_window(
        db, "w", "tumble('1 day')", "SELECT count(*) AS n FROM events", ", on_late => 'repair'"
    )
    close_all(db)
    for parity in (0, 1):
        db.execute(f"""
            INSERT INTO events SELECT {value}, 1
            FROM generate_series({T0}, '2025-12-01', '77 min') t
            WHERE extract(doy FROM t)::int % 30 / 15 = {parity}""")
        db.sync()
    assert db.value("SELECT sum(n) FROM w") == db.value("SELECT count(*) FROM events")
    assert db.rows("SELECT * FROM streamwin.verify('w')") == []


@pytest.mark.parametrize("kind", KINDS)
def test_new_query_takes_over(db, kind):
    spec, oracle = KINDS[kind]
    make_stream(db)
    make_window(db, "w", spec, "SELECT k, count(*) AS n, max(v) AS gone FROM events GROUP BY k")
    db.execute("CREATE VIEW dashboard AS SELECT k, n, gone FROM w_live; CREATE INDEX ON w (k)")
    insert(db, *[(s * 4, s % 2, s) for s in range(30)])
    db.sync()
    db.execute("SELECT streamwin.pause_window('w')")
    insert(db, (130, 1, 13), (131, 1, 1))

    db.execute("SELECT streamwin.alter_window('w', query => %s)", [TOTALS])
    db.assert_same(f"SELECT {COLUMNS} FROM w_live", oracle)
    db.execute("SELECT streamwin.resume_window('w')")
    for parallelism in (3, 1):
        insert(db, (140 - parallelism, 1, 1), (140 - parallelism, 0, 1))
        db.execute("SELECT streamwin.alter_window('w', parallelism => %s)", [parallelism])
    close_all(db)
    size = db.assert_same(f"SELECT {COLUMNS} FROM w", oracle)
    assert db.value("SELECT count(*) FROM dashboard") == size


def test_new_query_keeps_results_too_old_to_recompute(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')", "SELECT sum(v) AS total FROM events")
    insert(db, (1, 1, 1), (11, 1, 2), (12, 1, 0), (21, 1, 3))
    close_all(db)
    db.execute("DELETE FROM events WHERE v = 1")
    db.execute(
        "SELECT streamwin.alter_window('w', query => 'SELECT sum(12 / v) AS total FROM events')"
    )
    assert db.value("SELECT array_agg(total ORDER BY window_start) FROM w") == [1, 6, 4]
    assert db.rows("SELECT reason, data->'v' FROM w_late") == [("error", 0)]
    with pytest.raises(psycopg.errors.DatatypeMismatch, match="cannot change the type"):
        db.execute(
            "SELECT streamwin.alter_window('w', query => 'SELECT avg(v) AS total FROM events')"
        )


def test_failed_window_is_mended_by_a_new_query(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')", "SELECT 1 / (count(*) - 1) AS x FROM events")
    insert(db, (1, 1, 1), (11, 1, 1))
    with pytest.raises(psycopg.Error, match="division by zero"):
        db.sync()
    db.execute("SELECT streamwin.alter_window('w', query => 'SELECT count(*) AS x FROM events')")
    close_all(db)
    assert db.rows("SELECT x FROM w") == [(1,), (1,)]


def test_more_lateness_does_not_reopen_final_windows(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')")
    insert(db, (1, 1, 1), (11, 1, 2))
    db.sync()
    db.execute("SELECT streamwin.alter_window('w', allowed_lateness => '1 hour')")
    insert(db, (25, 1, 4))
    insert(db, (2, 1, 8), (12, 1, 16))
    db.sync()
    assert db.value("SELECT array_agg(total ORDER BY window_start) FROM w WHERE is_closed") == [
        1,
        18,
    ]
    assert db.value("SELECT data->'v' FROM w_late") == 8


def test_notify(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')", options=", notify => 'Fresh Results'")
    db.execute('LISTEN "Fresh Results"')
    with db.another() as writer:
        insert(writer, (1, 1, 1), (11, 1, 1))
    assert next(db.notifies()).payload == "w"


def test_max_emit_rate_holds_results_back(db):
    make_stream(db)
    make_window(db, "w", "tumble('10 s')", options=", max_emit_rate => 0.001")
    insert(db, *[(s * 10, 1, 1) for s in range(10)])
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute("SELECT streamwin.sync('300 ms')")
    assert db.value("SELECT count(*) FROM w") <= 1
    db.execute("SELECT streamwin.alter_window('w', max_emit_rate => NULL)")
    db.sync()
    assert db.value("SELECT count(*) FROM w WHERE is_closed") == 9
