"""The watermark against a model of its rules, under seeded random histories.

Times are seconds since 1970. STREAMWIN_SEEDS sets how many histories are tried.
"""

import math
import os
import random

import pytest

from disorder import COUNTED, check_lateness
from harness import wait_until

SEEDS = range(int(os.environ.get("STREAMWIN_SEEDS", "8")))
NAMES = ["a", "b", "c", "d", None]
SIZE = 10
FAR_FUTURE = 10**11
NEVER = -math.inf


class Model:
    def __init__(self, bound, max_lag, sources):
        self.watermark = self.floor = self.leader = self.first_leader = NEVER
        self.sources = {}
        self.idle, self.with_rows = set(), set()
        self.alter(bound, max_lag, sources)

    def alter(self, bound, max_lag, sources):
        self.bound, self.max_lag = bound, max_lag
        kept = self.idle | self.with_rows
        self.sources = {s: w for s, w in self.sources.items() if s in kept or w > self.floor}
        for name in sources:
            self.sources.setdefault(name, self.floor)

    def arrive(self, name, watermark):
        self.sources[name] = max(self.sources.get(name, self.floor), watermark)
        self.leader = max(self.leader, watermark)
        self.idle.discard(name)

    def row(self, name, time):
        if time is not None and time < FAR_FUTURE:
            self.arrive(name, time - self.bound)
            self.with_rows.add(name)
        elif name in self.sources:
            self.arrive(name, NEVER)

    def heartbeat(self, name, time):
        for source in [name] if name else self.sources:
            self.arrive(source, time)
        if not name:
            self.floor = max(self.floor, time)
            self.leader = max(self.leader, time)

    def mark_idle(self, name):
        if name:
            self.sources.setdefault(name, self.floor)
        self.idle.update([name] if name else self.sources)

    def lags(self, watermark):
        since = self.first_leader if watermark == NEVER else watermark
        return self.max_lag is not None and self.leader - since >= self.max_lag

    def commit(self):
        if self.first_leader == NEVER:
            self.first_leader = self.leader
        holding = [w for s, w in self.sources.items() if s not in self.idle and not self.lags(w)]
        self.watermark = max(self.watermark, min(holding, default=self.leader))


class History:
    """Does the same random things to a stream and to the model."""

    OPTIONS = """out_of_orderness => %s * interval '1 s', max_lag => %s * interval '1 s',
                 sources => %s::text[]"""

    def __init__(self, db, seed):
        self.db, self.random, self.now = db, random.Random(seed), 1000
        self.late, self.next_id = [], 0
        options = self.options()
        self.model = Model(*options)
        db.execute("CREATE TABLE s (id int, source text, t bigint)")
        db.execute(
            f"""SELECT streamwin.create_stream('s', 't', time_unit => 's',
                                               source_column => 'source', {self.OPTIONS})""",
            options,
        )
        db.execute(f"""SELECT streamwin.create_window('w', streamwin.tumble('{SIZE} s'),
                                                      'SELECT count(*) FROM s')""")

    def options(self):
        choose = self.random
        declared = choose.sample(NAMES, choose.choice([0, 0, 1, 2]))
        return choose.choice([0, 3, 12]), choose.choice([None, None, 15, 40]), declared

    def time(self):
        return self.now - self.random.choice([0, 0, 0, 1, 5, 15, 50])

    def row(self, name):
        time = self.random.choices([self.time(), None, FAR_FUTURE], [20, 1, 1])[0]
        self.next_id += 1
        self.db.execute("INSERT INTO s VALUES (%s, %s, %s)", [self.next_id, name, time])
        self.model.row(name, time)
        if time is not None and time - time % SIZE + SIZE <= self.model.watermark:
            self.late.append((self.next_id, name, self.model.watermark))

    def heartbeat(self, name):
        time = self.time()
        self.db.execute(
            "SELECT streamwin.advance_watermark('s', to_timestamp(%s), %s)", [time, name]
        )
        self.model.heartbeat(name, time)

    def mark_idle(self, name):
        self.db.execute("SELECT streamwin.mark_idle('s', %s)", [name])
        self.model.mark_idle(name)

    def alter(self, _):
        options = self.options()
        self.db.execute(f"SELECT streamwin.alter_stream('s', {self.OPTIONS})", options)
        self.model.alter(*options)

    def transaction(self):
        actions = [self.row, self.heartbeat, self.mark_idle, self.alter]
        with self.db.transaction():
            for action in self.random.choices(actions, [20, 2, 3, 1], k=self.random.randint(1, 4)):
                self.now += self.random.randint(0, 4)
                action(self.random.choice(NAMES))
        self.model.commit()


@pytest.mark.parametrize("seed", SEEDS)
def test_watermark_follows_the_model(db, seed):
    history = History(db, seed)
    model = history.model
    for step in range(80):
        history.transaction()
        if step == 40 and seed % 4 == 0:
            db.end_worker()
        db.sync()
        watermark = db.value("SELECT extract(epoch FROM watermark)::float FROM streamwin.windows")
        assert watermark == model.watermark, f"transaction {step}"
        if model.sources:
            sources = db.rows("""SELECT source, extract(epoch FROM watermark)::float, state = 'idle'
                                 FROM streamwin.sources""")
            assert set(sources) == {(s, w, s in model.idle) for s, w in model.sources.items()}

    assert history.late == db.rows("""
        SELECT (data->'id')::int, source, extract(epoch FROM watermark)
        FROM w_late WHERE reason = 'late' ORDER BY 1""")
    assert db.value("SELECT sum(count) + (SELECT count(*) FROM w_late) FROM w_live") == db.value(
        "SELECT count(*) FROM s"
    )


def create(db, options="", spec="tumble('10 s')"):
    db.execute(f"""
        CREATE TABLE s (event_time timestamptz, source int, tx int);
        SELECT streamwin.create_stream('s', 'event_time' {options});
        SELECT streamwin.create_window('w', streamwin.{spec}, 'SELECT count(*) FROM s',
                                       emit_when_stalled => NULL)""")


def watermark_is(db, condition):
    db.sync()
    return db.value(f"SELECT watermark {condition} FROM streamwin.windows")


def test_max_future(db):
    create(db, ", out_of_orderness => '0', max_future => '1 hour'")
    db.execute("INSERT INTO s VALUES (now() + '2 hours')")
    assert watermark_is(db, "= '-infinity'")
    db.execute("INSERT INTO s VALUES (now() + '30 minutes')")
    assert watermark_is(db, "BETWEEN (SELECT min(event_time) - interval '30 min' FROM s) AND now()")
    assert db.value("SELECT sum(count) FROM w_live") == 2

    db.execute("SELECT streamwin.alter_stream('s', max_future => NULL)")
    db.execute("INSERT INTO s VALUES ('2999-01-01')")
    assert watermark_is(db, "= '2999-01-01'")


def test_watermark_expression(db):
    create(db, ", watermark => $$CASE WHEN 10 / tx > 1 THEN event_time - interval '1 s' END$$")
    db.execute("INSERT INTO s VALUES (to_timestamp(30), NULL, 10)")
    assert watermark_is(db, "= '-infinity'")
    db.execute("INSERT INTO s VALUES (to_timestamp(21), NULL, 1), (to_timestamp(15), NULL, 1)")
    assert watermark_is(db, "= to_timestamp(20)")
    db.execute("INSERT INTO s VALUES (to_timestamp(40), NULL, 0)")
    assert watermark_is(db, "= to_timestamp(20)")
    assert db.rows("SELECT reason::text, detail FROM w_late") == [("error", "division by zero")]


def test_lagging_source_is_shown(db):
    create(db, ", source_column => 'source', max_lag => '1 minute', out_of_orderness => '0'")
    states = "SELECT array_agg(state ORDER BY source) FROM streamwin.sources"
    db.execute("INSERT INTO s VALUES (to_timestamp(0), 1), (to_timestamp(59), 2)")
    assert watermark_is(db, "= to_timestamp(0)")
    db.execute("INSERT INTO s VALUES (to_timestamp(60), 2)")
    assert watermark_is(db, "= to_timestamp(60)")
    assert db.value(states) == ["lagging", "active"]
    db.execute("INSERT INTO s VALUES (to_timestamp(61), 1), (to_timestamp(90), 2)")
    assert watermark_is(db, "= to_timestamp(61)")
    assert db.value(states) == ["active", "active"]


def test_source_that_is_no_longer_expected(db):
    create(db, ", source_column => 'source', sources => '{1, 99}', out_of_orderness => '0'")
    db.execute("INSERT INTO s VALUES (to_timestamp(10), 1), (to_timestamp(20), 2)")
    assert watermark_is(db, "= '-infinity'")
    db.execute("SELECT streamwin.alter_stream('s', sources => NULL)")
    assert watermark_is(db, "= to_timestamp(10)")


def test_100000_sources(db):
    create(db, ", source_column => 'source', out_of_orderness => '0', idle_timeout => '1 day'")
    db.execute("INSERT INTO s SELECT to_timestamp(i), i FROM generate_series(1, 100000) i")

    # Each transaction moves the source that holds the watermark, so a scan of all would show.
    db.execute("""
        DO $$ BEGIN
          FOR i IN 1..5000 LOOP INSERT INTO s VALUES (to_timestamp(200000), i); COMMIT; END LOOP;
        END $$""")
    assert watermark_is(db, "= to_timestamp(5001)")
    db.execute("INSERT INTO s SELECT to_timestamp(300000), generate_series(1, 99999)")
    assert watermark_is(db, "= to_timestamp(100000)")
    db.end_worker()
    db.execute("SELECT streamwin.mark_idle('s', '100000')")
    assert watermark_is(db, "= to_timestamp(300000)")
    assert dict(db.rows("SELECT state, count(*) FROM streamwin.sources GROUP BY 1")) == {
        "active": 99999,
        "idle": 1,
    }
    assert db.value("SELECT rows_late FROM streamwin.windows") == 0


@pytest.mark.parametrize(
    ("spec", "windows"),
    [
        ("tumble('1 ms')", 1),
        ("hop('10 ms', '1 ms')", 10),
        ("cumulate('10 ms', '1 ms')", 10),
        ("hop('2 hours', '1 minute', timezone => 'Europe/Paris')", 120),
        ("session('1 ms')", 1),
    ],
)
def test_a_hole_of_50_years(db, spec, windows):
    """Stepping through its trillion windows would outlast sync()."""
    create(db, spec=spec)
    for year in (1970, 2020, 2021):
        db.execute(f"INSERT INTO s VALUES ('{year}-01-01')")
    db.sync()
    assert db.value("SELECT count(*) FROM w") == 2 * windows


def by(source):
    return f", source_column => '{source}'" if source else ""


def insert_disorder(db, transactions, rows, scale="1 s"):
    """Rows 10 ms apart, each delayed by an exponentially distributed time."""
    first = db.value("SELECT coalesce(max(tx) + 1, 0) FROM s")
    db.execute(f"""
        DO $$ BEGIN
          FOR next_tx IN {first}..{first + transactions - 1} LOOP
            INSERT INTO s
            SELECT to_timestamp(i / 100.0)
                     + ln((hashint4(i)::float + 2147483649) / 4294967296) * interval '{scale}',
                   nullif(i % 3, 0), next_tx
            FROM generate_series(next_tx * {rows}, (next_tx + 1) * {rows} - 1) i;
            COMMIT;
          END LOOP;
        END $$""")
    db.sync()


@pytest.mark.parametrize("source", [None, "source"])
def test_lateness_with_and_without_a_window(db, source):
    create(db, by(source))
    insert_disorder(db, 300, 10)
    check_lateness(db, "s", "s", source)
    measured = db.rows("SELECT * FROM streamwin.lateness('s') ORDER BY 1, 2")

    db.execute("SELECT streamwin.drop_window('w')")
    assert db.rows("SELECT * FROM streamwin.lateness('s') ORDER BY 1, 2") == measured


@pytest.mark.parametrize("source", [None, "source"])
def test_lateness_when_sampled(db, source):
    create(db, ", out_of_orderness => '1 day'" + by(source))
    insert_disorder(db, 150, 1000, scale="1 minute")
    assert db.value("SELECT max(out_of_order) FROM streamwin.lateness('s')") > 2 * COUNTED["stream"]
    check_lateness(db, "s", "s", source)


def test_completeness_adapts_both_ways(db):
    create(db, ", completeness => 0.9, out_of_orderness => '1 minute'", "tumble('1 microsecond')")
    bound = "SELECT extract(epoch FROM bound)::float FROM streamwin.lateness('s')"
    db.sync()
    assert db.value(bound) == 60

    # The 90th percentile of an exponential distribution is 2.3 times its scale.
    for scale in (1, 10, 1):
        insert_disorder(db, 1000, 10, f"{scale} s")
        assert 1.5 * scale < db.value(bound) < 4 * scale
    assert 0.05 < db.value("SELECT rows_late::float / rows_in FROM streamwin.windows") < 0.105

    insert_disorder(db, 300, 10, "1 hour")
    assert db.value(bound) == 60


def test_completeness_survives_recovery(db):
    """One window recovers from a checkpoint and the log; the other reads it all in one go."""
    create(db, ", completeness => 0.9, source_column => 'source'", "tumble('100 ms')")
    db.execute("""
        SELECT streamwin.create_window('backlogged', streamwin.tumble('100 ms'),
                                       'SELECT count(*) FROM s', emit_when_stalled => NULL)""")
    db.execute("SELECT streamwin.pause_window('backlogged')")
    insert_disorder(db, 300, 10)
    now = db.value("SELECT now()")
    insert_disorder(db, 1, 10)
    query = "SELECT checkpoint_at > %s FROM streamwin.windows WHERE window_name = 'w'"
    wait_until(lambda: db.value(query, [now]), "a checkpoint")
    for _ in range(2):
        insert_disorder(db, 100, 10)
        db.end_worker()
    db.execute("SELECT streamwin.resume_window('backlogged')")
    insert_disorder(db, 100, 10)

    db.assert_same("TABLE w", "TABLE backlogged")
    late = "SELECT event_time, watermark FROM {}_late"
    assert db.assert_same(late.format("w"), late.format("backlogged")) > 0
    check_lateness(db, "s", "s", "source")
