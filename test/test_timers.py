"""What the passing of real time does, and what it must not do.

A slow machine only makes these tests slower: what should happen is waited for, and what should not
has a time-out far beyond the gaps between the statements that it depends on.
"""

import time

import pytest

from harness import wait_until

TIMEOUT = 2
SOURCES = "source_column => 'source', out_of_orderness => '0'"


def create(db, options, spec="tumble('10 s')", more="emit_when_stalled => NULL"):
    db.execute(f"""
        CREATE TABLE s (source text, t bigint);
        SELECT streamwin.create_stream('s', 't', time_unit => 's', {options})""")
    create_window(db, "w", spec, more)


def create_window(db, name, spec="tumble('10 s')", more="emit_when_stalled => NULL"):
    db.execute(f"""SELECT streamwin.create_window('{name}', streamwin.{spec},
                                                  'SELECT count(*) FROM s', {more})""")


def results(db, relation="w"):
    return db.rows(f"""SELECT extract(epoch FROM window_start)::int, count, is_closed
                       FROM {relation} ORDER BY 1, 3""")


def watermark(db):
    return db.value("SELECT min(extract(epoch FROM watermark))::float FROM streamwin.windows")


def states(db):
    return dict(db.rows("SELECT source, state FROM streamwin.sources"))


def test_silent_source_stops_holding_the_watermark(db):
    create(db, f"{SOURCES}, sources => '{{never}}', idle_timeout => '200 ms'")
    db.execute("INSERT INTO s VALUES ('silent', 1), ('busy', 25)")

    def busy_alone_holds_it():
        db.execute("INSERT INTO s VALUES ('busy', 25)")
        return states(db) == {"never": "idle", "silent": "idle", "busy": "active"}

    wait_until(busy_alone_holds_it, "two idle sources")
    db.sync()
    assert results(db) == [(0, 1, True)]

    # It counts again with its next row, though the watermark does not move back.
    db.execute("""SELECT streamwin.alter_stream('s', idle_timeout => '1 hour');
                  INSERT INTO s VALUES ('silent', 2), ('busy', 45)""")
    db.sync()
    assert (watermark(db), states(db)["silent"]) == (25, "active")
    assert db.rows("SELECT source, reason::text FROM w_late") == [("silent", "late")]


def test_all_idle_rises_to_the_greatest_and_no_further(db):
    create(db, f"{SOURCES}, idle_timeout => '50 ms'")
    db.execute("INSERT INTO s VALUES ('a', 1), ('b', 25)")
    wait_until(lambda: results(db) == [(0, 1, True)], "a window to fire with no further call")
    time.sleep(0.1)
    db.sync()
    assert watermark(db) == 25


@pytest.mark.parametrize("spec", ["tumble('200 ms')", "session('200 ms')"])
def test_idle_advance(db, spec):
    create(db, "out_of_orderness => '0', idle_timeout => '50 ms', idle_advance => true", spec)
    started = time.monotonic()
    db.execute("INSERT INTO s VALUES ('a', 1000)")
    wait_until(lambda: results(db) == [(1000, 1, True)], "the last window to fire")
    assert 1000.2 <= watermark(db) <= 1000 + time.monotonic() - started


def test_processing_time(db):
    db.execute("CREATE TABLE s (n int); SELECT streamwin.create_stream('s', NULL)")
    specs = {"tumbling": "tumble('100 ms')", "sessions": "session('100 ms')"}
    for name, spec in specs.items():
        create_window(db, name, spec)
    create_window(db, "hopping", "hop('200 ms', '100 ms')")
    started = db.value("SELECT now()")
    with db.another() as slow, slow.transaction():
        slow.execute("INSERT INTO s VALUES (0)")
        for n in range(1, 10):
            db.execute("INSERT INTO s VALUES (%s)", [n])
            time.sleep(0.03)
    ended = db.value("SELECT now()")
    db.end_worker()

    for name, total in {"tumbling": 10, "sessions": 10, "hopping": 20}.items():
        query = f"SELECT sum(count) = {total} FROM {name} WHERE is_closed"
        wait_until(lambda: db.value(query), f"{name} to fire with no more rows")  # noqa: B023
        assert db.value(
            f"SELECT bool_and(window_end > %s AND window_start <= %s) FROM {name}", [started, ended]
        )
    assert db.value("SELECT sum(rows_late) FROM streamwin.windows") == 0


@pytest.mark.parametrize("spec", ["global(ttl => '100 ms')", "count_window(5, ttl => '100 ms')"])
def test_ttl_fires_a_silent_key_once(db, spec):
    create(db, SOURCES, spec)
    db.execute("INSERT INTO s VALUES ('a', 1), ('a', 2)")
    wait_until(lambda: results(db), "the key to expire")
    assert results(db, "w_live") == [(1, 2, True)]
    db.end_worker()
    db.sync()
    assert results(db, "w_live") == [(1, 2, True)]


def test_emit_every(db):
    create(db, SOURCES, more="emit_every => '20 ms', emit_when_stalled => NULL")
    for count in (1, 2):
        db.execute("INSERT INTO s VALUES ('a', 1)")
        wait_until(lambda: results(db) == [(0, count, False)], "an early value")  # noqa: B023
    db.execute("SELECT streamwin.advance_watermark('s', to_timestamp(10))")
    db.sync()
    assert results(db) == [(0, 2, True)]


@pytest.mark.parametrize("spec", ["tumble('10 s')", "session('10 s')"])
def test_emit_when_stalled(db, spec):
    """The window that is far in the future is not written: the clock has not passed its end."""
    create(db, SOURCES, spec, "emit_when_stalled => '50 ms'")
    db.execute("INSERT INTO s VALUES ('a', 0), ('a', 100000000000)")
    wait_until(lambda: results(db) == [(0, 1, False)], "the stalled window")
    db.execute("INSERT INTO s VALUES ('a', 0)")
    wait_until(lambda: results(db) == [(0, 2, False)], "a later row to count")
    assert watermark(db) == 0
    db.execute("SELECT streamwin.advance_watermark('s', to_timestamp(10))")
    db.sync()
    assert results(db) == [(0, 2, True)]


def test_hold_ends_by_itself(db):
    create(db, "out_of_orderness => '0', wait_for_writers => '300 ms'")
    with db.another() as slow, slow.transaction():
        slow.execute("INSERT INTO s VALUES ('a', 1)")
        db.execute("INSERT INTO s VALUES ('a', 30)")
        wait_until(lambda: watermark(db) == 30, "the hold to expire")


def write_in_turns(db, first, last):
    """If `behind` were ever taken for idle, its next row would be late."""
    db.execute(f"""
        DO $$ BEGIN
          FOR i IN {first}..{last} LOOP
            INSERT INTO s VALUES ('behind', 10 * i); COMMIT;
            INSERT INTO s VALUES ('ahead', 10 * i + 1000); COMMIT;
          END LOOP;
        END $$""")


def test_pause_and_backlog_make_no_source_idle(db):
    create(db, f"{SOURCES}, idle_timeout => '{TIMEOUT} s'")
    for name in ("paused", "blocked"):
        create_window(db, name)
    with db.another() as locker:
        write_in_turns(db, 0, 4)
        db.sync()
        db.execute("SELECT streamwin.pause_window('paused')")
        with locker.transaction():
            locker.execute("LOCK blocked")
            write_in_turns(db, 5, 20)
            query = "SELECT max(watermark) = to_timestamp(1200) FROM streamwin.windows"
            wait_until(lambda: db.value(query), "the sources to be idle for a running window")
    db.execute("SELECT streamwin.resume_window('paused')")
    db.sync()

    assert db.value("SELECT sum(rows_late) FROM streamwin.windows") == 0
    assert results(db) == results(db, "paused") == results(db, "blocked")


def test_downtime_makes_no_source_idle(cluster):
    with cluster.connect() as db:
        create(db, f"{SOURCES}, idle_timeout => '{TIMEOUT} s', idle_advance => true")
        write_in_turns(db, 0, 4)
        db.sync()
    cluster.stop("immediate")
    time.sleep(TIMEOUT)
    cluster.start()

    with cluster.connect() as db:
        db.sync()
        assert states(db) == {"ahead": "active", "behind": "active"}
        write_in_turns(db, 5, 9)
        db.sync()
        assert db.value("SELECT rows_late FROM streamwin.windows") == 0
        wait_until(lambda: set(states(db).values()) == {"idle"}, "uptime to count again")


def test_clock_closes_a_cascade_whose_first_level_is_empty(db):
    create(
        db,
        "out_of_orderness => '0', idle_timeout => '100 ms', idle_advance => true",
        "tumble('1 s')",
    )
    db.execute("""SELECT streamwin.create_window('above', streamwin.tumble('2 s'),
                    'SELECT count(*) FROM w', emit_when_stalled => NULL)""")
    db.execute("INSERT INTO s VALUES (NULL, 0)")
    assert wait_until(lambda: results(db, "above"), "the second level") == [(0, 1, True)]
