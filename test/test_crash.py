"""Exactly once, with concurrent writers, crashes, killed workers, promotions and little memory.

One run feeds every kind of window; each test then compares one window with plain SQL over the
table. STREAMWIN_FAULTS and STREAMWIN_SEED vary the run. The seed fixes the faults and each writer's
choices, but not how they interleave.
"""

import concurrent.futures
import datetime
import itertools
import os
import random
import threading
import time

import psycopg
import pytest

from harness import Cluster, wait_until

FAULTS = int(os.environ.get("STREAMWIN_FAULTS", "9"))
SEED = int(os.environ.get("STREAMWIN_SEED", "1"))

# Short runs write more between faults, so that every window has results and late rows.
MAX_COMMITS_PER_FAULT = max(6, 360 // FAULTS)
FAULTS_PER_PROMOTION = 100

WRITERS = 3
KEYS = 20
START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
BOUND_MS = 2000
GAP = "interval '300 ms'"
FIRE_WHEN = "value < 20"

TOTALS = "count(*) AS n, sum(value) AS total, min(value) AS lo, max(id) AS hi, avg(amount) AS mean"
# An ordered aggregate makes a window keep rows, which recover differently from running totals.
MEMBERS = f"{TOTALS}, array_agg(id ORDER BY id) AS ids"
PAIRS = "count(*) AS n, count(x.id) AS matched, sum(e.value - x.value) AS difference"

# Each gives the windows that cover `ts`, as (window_start, window_end).
TUMBLE = "SELECT s, s + '5 s' FROM date_bin('5 s', ts, 'epoch') s"
HOP = """SELECT s, s + '6 s' FROM date_bin('2 s', ts, 'epoch') latest,
         generate_series(latest - interval '4 s', latest, '2 s') s"""
CUMULATE = """SELECT s, e FROM date_bin('8 s', ts, 'epoch') s,
              generate_series(s + '2 s', s + '8 s', '2 s') e WHERE e > ts"""

# name: (spec, its windows in SQL, allowed lateness, aggregates)
TIME_WINDOWS = {
    "tumbling": ("tumble('5 s')", TUMBLE, "0", TOTALS),
    "tumbling_lenient": ("tumble('5 s')", TUMBLE, "4 s", TOTALS),
    "tumbling_rows": ("tumble('5 s')", TUMBLE, "4 s", MEMBERS),
    "hopping": ("hop('6 s', '2 s')", HOP, "1 s", TOTALS),
    "cumulating": ("cumulate('8 s', '2 s')", CUMULATE, "0", TOTALS),
}

PARALLEL = {"tumbling_lenient", "hopping", "counted_sliding", "sessions"}

# name: (size, slide)
COUNT_WINDOWS = {"counted": (7, 7), "counted_sliding": (10, 4)}

# Overlapping transactions have no promised order, but one writer's do. So the windows that depend
# on order are keyed by writer too.
BY_WRITER = f"SELECT writer, key, {TOTALS} FROM events GROUP BY writer, key"


def by_key(aggregates, where="true"):
    return f"SELECT key, {aggregates} FROM events WHERE {where} GROUP BY key"


def define(db):
    def window(name, spec, query, options=""):
        options += ", parallelism => 2" if name in PARALLEL else ""
        db.execute(
            f"SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$${options})"
        )

    sources = [str(writer) for writer in range(WRITERS)]
    db.execute("""
        CREATE EXTENSION streamwin;
        CREATE TABLE events (id bigint PRIMARY KEY, writer text, key int, ts timestamptz,
                             value int, amount numeric(8, 2), straggler boolean);
        CREATE TABLE echoes (LIKE events);
        CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO echoes SELECT NEW.*; RETURN NULL; END';
        CREATE TRIGGER echo AFTER INSERT ON events FOR EACH ROW
            WHEN (NEW.value < 100 AND NOT NEW.straggler) EXECUTE FUNCTION echo()""")
    db.execute(f"""
        SELECT streamwin.create_stream(stream, 'ts', out_of_orderness => '{BOUND_MS} ms',
                                       source_column => 'writer', sources => ARRAY{sources})
        FROM unnest('{{events, echoes}}'::regclass[]) stream""")
    for name, (spec, _, lateness, aggregates) in TIME_WINDOWS.items():
        window(name, spec, by_key(aggregates), f", allowed_lateness => '{lateness}'")
    for name, (size, slide) in COUNT_WINDOWS.items():
        window(name, f"count_window({size}, slide => {slide})", BY_WRITER)
    window("sessions", f"session({GAP})", by_key(TOTALS, "NOT straggler"))
    window("sessions_rows", f"session({GAP})", by_key(MEMBERS))
    window("until_condition", f"global(fire_when => '{FIRE_WHEN}')", BY_WRITER)
    window("until_fired", "global()", by_key(TOTALS))
    window(
        "joined",
        "tumble('5 s')",
        f"""SELECT key, {PAIRS} FROM events e LEFT JOIN echoes x USING (key)
            WHERE NOT e.straggler GROUP BY key""",
    )


class Writer:
    """One source. Only its stragglers are far enough out of order to be late."""

    def __init__(self, number):
        self.name = str(number)
        self.random = random.Random(f"{SEED} {number}")
        self.ids = itertools.count(number, WRITERS)
        self.clock_ms = 0
        self.commits = 0

    def row(self, key):
        draw = self.random.randrange
        straggler = draw(20) == 0
        behind = draw(20_000 if straggler else BOUND_MS)
        ts = START + datetime.timedelta(milliseconds=self.clock_ms - behind)
        return next(self.ids), self.name, key, ts, draw(1000), draw(100_000) / 100, straggler

    def insert(self, db):
        # The largest size spans several log pages.
        [size] = self.random.choices([1, 5, 30, 600], weights=[30, 40, 29, 1])
        rows = [self.row(self.random.randrange(KEYS)) for _ in range(size)]
        if size > 5:
            db.copy_rows("events", rows)
        else:
            db.cursor().executemany("INSERT INTO events VALUES (%s, %s, %s, %s, %s, %s, %s)", rows)

    def transaction(self, db, depth=0):
        """A nested call is a savepoint. Returns whether it was kept."""
        keep = self.random.random() > (0.4 if depth else 0.15)
        with db.transaction(force_rollback=not keep):
            for _ in range(self.random.randint(1, 3)):
                if depth < 2 and self.random.random() < 0.3:
                    self.transaction(db, depth + 1)
                else:
                    self.insert(db)
            if depth == 0:
                # Lets writers that began later commit first.
                time.sleep(self.random.choice([0.001, 0.005, 0.04]))
        return keep

    def run(self, cluster, stop):
        while not stop.is_set():
            db = cluster.connect()
            try:
                while not stop.is_set():
                    self.clock_ms += 500
                    self.commits += self.transaction(db)
            except psycopg.Error:
                # Losing the server is the only failure that a writer may see.
                if not db.broken:
                    raise
            finally:
                db.close()


def write_through_faults(cluster, writers):
    chance = random.Random(SEED)
    kinds = [lambda: cluster.restart("immediate"), cluster.terminate_worker, cluster.kill_worker]
    faults = list(itertools.islice(itertools.cycle(kinds), FAULTS))
    stop = threading.Event()

    def promote():
        with cluster.standby() as standby:
            let_writers_commit(5)
            cluster.fail_over(standby)

    def let_writers_commit(count):
        goals = {writer: writer.commits + count for writer in writers}

        def reached():
            for job in jobs:
                if job.done():
                    job.result()
            return all(writer.commits >= goal for writer, goal in goals.items())

        wait_until(reached, "the writers")

    faults[::FAULTS_PER_PROMOTION] = [promote for _ in faults[::FAULTS_PER_PROMOTION]]
    chance.shuffle(faults)
    with concurrent.futures.ThreadPoolExecutor(WRITERS) as pool:
        jobs = [pool.submit(writer.run, cluster, stop) for writer in writers]
        try:
            let_writers_commit(60)
            for fault in faults:
                # Some faults meet a worker that has caught up, others one still recovering.
                if chance.random() < 0.5:
                    with cluster.connect() as db:
                        db.sync()
                let_writers_commit(chance.randint(1, MAX_COMMITS_PER_FAULT))
                fault()
            let_writers_commit(10)
        finally:
            stop.set()
    for job in jobs:
        job.result()


def close_all_windows(db, writers):
    # Count windows fire only when more rows come.
    padding = max(size for size, _ in COUNT_WINDOWS.values())
    for writer in writers:
        db.copy_rows("events", [writer.row(key) for key in range(KEYS) for _ in range(padding)])
    db.execute("SELECT streamwin.fire('until_condition'), streamwin.fire('until_fired')")
    db.execute("SELECT streamwin.advance_watermark('events', '2025-01-01')")
    db.execute("SELECT streamwin.advance_watermark('echoes', '2025-01-01')")
    db.sync()


@pytest.fixture(scope="module")
def db():
    """The database after the run."""
    writers = [Writer(number) for number in range(WRITERS)]
    with Cluster({"streamwin.max_state_memory": "128kB"}) as cluster:
        with cluster.connect() as connection:
            define(connection)
        write_through_faults(cluster, writers)
        with cluster.connect() as connection:
            close_all_windows(connection, writers)
            connection.execute("ANALYZE; SET jit = off")
            yield connection


def late_rows(name):
    return f"(SELECT (data->>'id')::bigint AS id, * FROM {name}_late)"


def assert_results(db, name, expected):
    assert db.assert_same(f"TABLE {name}", f"SELECT *, true FROM ({expected}) closed") > 0


def assert_nothing_late(db, name):
    assert db.rows(f"TABLE {name}_late LIMIT 5") == []


@pytest.mark.parametrize("name", TIME_WINDOWS)
def test_time_window(db, name):
    _, windows, lateness, aggregates = TIME_WINDOWS[name]
    # A late row's watermark tells which of its windows it missed.
    placed = f"""(
        SELECT events.*, window_start, window_end, watermark,
               coalesce(window_end + '{lateness}' <= watermark, false) AS missed
        FROM events LEFT JOIN {late_rows(name)} late USING (id),
             LATERAL ({windows}) w (window_start, window_end)) placed"""

    assert_results(
        db,
        name,
        f"""SELECT window_start, window_end, key, {aggregates}
            FROM {placed} WHERE NOT missed GROUP BY 1, 2, 3""",
    )
    late = db.assert_same(
        f"SELECT id, source, event_time, reason FROM {late_rows(name)} late",
        f"""SELECT id, writer, ts, CASE WHEN bool_and(missed) THEN 'late' ELSE 'partly_late' END
            FROM {placed} WHERE straggler GROUP BY 1, 2, 3 HAVING bool_or(missed)""",
    )
    assert late > 0


def test_state_was_on_disk_and_nothing_failed(db, report):
    report(f"{FAULTS} faults, {db.value('SELECT count(*) FROM events')} rows")
    assert db.value("SELECT sum(spill_bytes) FROM streamwin.windows") > 0
    assert db.rows("SELECT window_name FROM streamwin.windows WHERE restarts > 0") == []


def test_join(db):
    assert_results(
        db,
        "joined",
        f"""SELECT s, s + '5 s', key, {PAIRS}
            FROM (SELECT *, date_bin('5 s', ts, 'epoch') AS s FROM events) e
            LEFT JOIN (SELECT *, date_bin('5 s', ts, 'epoch') AS s FROM echoes) x USING (s, key)
            WHERE NOT e.straggler GROUP BY s, key""",
    )


def test_sessions(db):
    assert_results(
        db,
        "sessions",
        f"""SELECT min(ts), max(ts) + {GAP}, key, {TOTALS}
            FROM (SELECT *, count(*) FILTER (WHERE opens) OVER by_time AS session
                  FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY key ORDER BY ts) > {GAP} AS opens
                        FROM events WHERE NOT straggler) marked
                  WINDOW by_time AS (PARTITION BY key ORDER BY ts)) numbered
            GROUP BY key, session""",
    )
    assert_nothing_late(db, "sessions")


def test_sessions_with_late_rows(db):
    """Which session a straggler joins depends on commit order, so the result's own list is used."""
    db.assert_same(
        f"""SELECT unnest(ids) FROM sessions_rows
            UNION ALL SELECT id FROM {late_rows("sessions_rows")} late""",
        "SELECT id FROM events",
    )
    assert_results(
        db,
        "sessions_rows",
        f"""SELECT min(ts), max(ts) + {GAP}, key, {MEMBERS}
            FROM events
            JOIN (SELECT ids[1] AS session, unnest(ids) AS id FROM sessions_rows) s USING (id)
            GROUP BY key, session""",
    )
    assert db.value(
        f"SELECT bool_and(straggler) FROM events JOIN {late_rows('sessions_rows')} late USING (id)"
    )


@pytest.mark.parametrize("name", COUNT_WINDOWS)
def test_count_window(db, name):
    size, slide = COUNT_WINDOWS[name]
    assert_results(
        db,
        name,
        f"""SELECT min(ts), max(ts), writer, key, {TOTALS}
            FROM (SELECT *, row_number() OVER (PARTITION BY writer, key ORDER BY id) AS place,
                         count(*) OVER (PARTITION BY writer, key) AS places
                  FROM events) numbered,
                 generate_series(place, least(place + {size} - 1, places)) AS fired_at
            WHERE fired_at % {slide} = 0
            GROUP BY writer, key, fired_at""",
    )
    assert_nothing_late(db, name)


def test_global_window_with_condition(db):
    assert_results(
        db,
        "until_condition",
        f"""SELECT min(ts), max(ts), writer, key, {TOTALS}
            FROM (SELECT *, count(*) FILTER (WHERE {FIRE_WHEN}) OVER earlier AS firings
                  FROM events
                  WINDOW earlier AS (PARTITION BY writer, key ORDER BY id
                                     ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) numbered
            GROUP BY writer, key, firings""",
    )
    assert_nothing_late(db, "until_condition")


def test_global_window_fired_by_hand(db):
    assert_results(
        db, "until_fired", f"SELECT min(ts), max(ts), key, {TOTALS} FROM events GROUP BY key"
    )
    assert_nothing_late(db, "until_fired")
