"""Random queries over random rows, against plain SQL run on each window's rows.

A round makes two streams and some queries, each as one window per strategy that it can have, and
feeds them disordered rows, with a restart on the way. A model says which rows each window has.

STREAMWIN_QUERIES is the number of queries, and STREAMWIN_SEED the seed of the first round. A
failure names its round's seed.
"""

import collections
import dataclasses
import datetime
import os
import random

import psycopg
import pytest

from harness import Cluster
from random_queries import BUFFERED, COLUMNS, KERNEL, TYPES, VIEWS, Generator, Query

QUERIES = int(os.environ.get("STREAMWIN_QUERIES", "120"))
SEED = int(os.environ.get("STREAMWIN_SEED", "1"))
QUERIES_PER_ROUND = 20

# Times are whole seconds from here.
EPOCH = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
END_OF_TIME = 10**6
NO_WATERMARK = -END_OF_TIME

Row = collections.namedtuple("Row", "id stream time key")


def timestamp(seconds):
    return EPOCH + datetime.timedelta(seconds=seconds)


class Sliced:
    """Like the other models, it takes rows with `add` and gives (start, end, ids, closed)."""

    keyed = False

    def __init__(self, rng):
        self.lateness = rng.choice([0, 0, 5, 30])
        self.step = rng.choice([5, 10, 60])
        self.kind = rng.choice(["tumble", "tumble", "hop", "cumulate"])
        self.size = self.step * (1 if self.kind == "tumble" else rng.choice([2, 3]))
        step = "" if self.kind == "tumble" else f", '{self.step} s'"
        self.spec = f"{self.kind}('{self.size} s'{step}), allowed_lateness => '{self.lateness} s'"
        self.rows = collections.defaultdict(list)

    def add(self, row, watermark):
        """Returns the row's reason in the late table, if it has one."""
        first = row.time // self.step * self.step + self.step
        if self.kind == "cumulate":
            start = row.time // self.size * self.size
            covering = [(start, end) for end in range(first, start + self.size + 1, self.step)]
        else:
            covering = [
                (end - self.size, end) for end in range(first, first + self.size, self.step)
            ]
        taking = [window for window in covering if window[1] + self.lateness > watermark]
        for window in taking:
            self.rows[window].append(row.id)
        return None if taking == covering else "partly_late" if taking else "late"

    def windows(self, watermark):
        return [(start, end, ids, end <= watermark) for (start, end), ids in self.rows.items()]


class Sessions:
    keyed = True

    def __init__(self, rng):
        self.lateness = rng.choice([0, 0, 10])
        self.gap = rng.choice([3, 8, 20])
        self.spec = f"session('{self.gap} s'), key => 'k', allowed_lateness => '{self.lateness} s'"
        self.sessions = collections.defaultdict(list)

    def add(self, row, watermark):
        sessions = self.sessions[row.key]
        start, end, ids = row.time, row.time + self.gap, [row.id]
        met = [s for s in sessions if s[0] <= end and start <= s[1] > watermark - self.lateness]
        for other in met:
            start, end, ids = min(start, other[0]), max(end, other[1]), ids + other[2]
            sessions.remove(other)
        if end + self.lateness <= watermark:
            return "late"
        sessions.append((start, end, ids))
        return None

    def windows(self, watermark):
        return [(*s, s[1] <= watermark) for sessions in self.sessions.values() for s in sessions]


class Counted:
    """Gives only the closed windows."""

    keyed = True

    def __init__(self, rng):
        self.size, self.slide = rng.choice([(4, 4), (6, 2), (3, 5), (None, None)])
        spec = f"count_window({self.size}, {self.slide})" if self.size else "global('id % 5 = 0')"
        self.spec = f"{spec}, key => 'k'"
        self.rows = collections.defaultdict(list)
        self.fired = []

    def add(self, row, _):
        rows = self.rows[row.key]
        rows.append(row)
        if self.size and len(rows) % self.slide == 0:
            self.fired.append(rows[-self.size :])
        elif not self.size and row.id % 5 == 0:
            self.fired.append(self.rows.pop(row.key))

    def windows(self, _):
        return [
            (min(r.time for r in rows), max(r.time for r in rows), [r.id for r in rows], True)
            for rows in self.fired
        ]


@dataclasses.dataclass
class Case:
    query: Query
    model: Sliced | Sessions | Counted
    windows: list = dataclasses.field(default_factory=list)
    late: list = dataclasses.field(default_factory=list)


class Round:
    def __init__(self, cluster, seed, extensions, tally):
        self.cluster, self.seed, self.tally = cluster, seed, tally
        self.rng = random.Random(seed)
        self.generator = Generator(self.rng, extensions)
        self.bound = self.rng.choice([0, 3, 15])
        self.peaks = {"a": NO_WATERMARK, "b": NO_WATERMARK}
        self.pending = []  # each transaction's rows, and the streams' watermarks before it
        self.next_id = 1
        self.cases = []
        self.failures = []
        self.connect()

    def connect(self):
        self.db = self.cluster.connect()
        self.db.prepare_threshold = None
        self.db.execute(f"SET search_path = round{self.seed}, public; SET jit = off")

    def create_streams(self):
        self.db.execute(f"CREATE SCHEMA round{self.seed}")
        columns = ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
        drift = self.rng.choice(["NULL", "'1 s'"])
        for stream in self.peaks:
            self.db.execute(f"""
                CREATE TABLE {stream} (id int, gone text, ts timestamptz, {columns});
                ALTER TABLE {stream} DROP gone;
                SELECT streamwin.create_stream('{stream}', 'ts', timezone => 'UTC',
                    out_of_orderness => '{self.bound} s', max_drift => {drift})""")
        for name, query in VIEWS.items():
            self.db.execute(f"CREATE VIEW {name} AS {query}")

    def create_window(self, case, setting="", options=""):
        name = f"w{len(self.cases)}_{len(case.windows)}"
        with self.db.transaction():
            self.db.execute(f"""{setting};
                SELECT streamwin.create_window('{name}', streamwin.{case.model.spec},
                    query => $q${case.query.sql}$q$, emit_when_stalled => NULL {options})""")
        case.windows.append(name)
        explained = self.db.value("SELECT streamwin.explain(%s)", [name]).splitlines()[0]
        strategy = explained.removeprefix("Strategy: ").split(",")[0]
        self.tally[strategy] += 1
        return strategy, explained

    def create_case(self):
        query = self.generator.query()
        case = Case(query, self.rng.choices([Sliced, Sessions, Counted], [6, 2, 1])[0](self.rng))
        wanted = query.strategy
        if case.model.keyed and query.keys is None:
            wanted = None
        elif case.model.keyed and (set(query.keys) - {"k"} or len(query.admits) > 1):
            wanted = BUFFERED

        strategy, explained = self.create_window(case)
        if wanted not in (strategy, None):
            self.fail(case, case.windows[0], f"{explained}, not {wanted}")
        if strategy == KERNEL:
            self.create_window(case, "SET LOCAL streamwin.enable_kernels = off")
        if strategy != BUFFERED:
            assert (
                self.create_window(case, "SET LOCAL streamwin.enable_incremental = off")[0]
                == BUFFERED
            )
        if self.rng.random() < 0.3:
            try:
                self.create_window(case, options=", parallelism => 2")
                self.tally["parallel"] += 1
            except psycopg.errors.InvalidParameterValue:
                assert not isinstance(case.model, Counted)
        self.cases.append(case)

    def write(self, start, end):
        """Commits rows whose times run from start to end, give or take."""
        rng = self.rng
        null_share = rng.choice([0, 0.1, 0.1, 0.7])
        for now in range(start, end, 10):
            rows = []
            with self.db.transaction():
                for stream in rng.sample(list(self.peaks), rng.choice([1, 2, 2])):
                    batch = []
                    for _ in range(rng.choice([1, 3, 6, 6, 12, 40])):
                        time = now + rng.randrange(10) - rng.choice([0, 0, 0, 0, 10, 45])
                        values = self.generator.row(null_share)
                        batch.append([self.next_id, timestamp(time), *values])
                        rows.append(Row(self.next_id, stream, time, values[0]))
                        self.next_id += 1
                    self.db.copy_rows(stream, batch)
            self.pending.append((rows, dict(self.peaks)))
            for row in rows:
                self.peaks[row.stream] = max(self.peaks[row.stream], row.time - self.bound)

    def ids_where(self, conditions):
        return {
            row_id
            for stream, condition in conditions.items()
            for (row_id,) in self.db.rows(f"SELECT id FROM {stream} WHERE {condition}")
        }

    def run_model(self, case):
        admitted, raising = self.ids_where(case.query.admits), self.ids_where(case.query.raises)
        for rows, peaks in self.pending:
            watermark = min(peaks[stream] for stream in case.query.admits)
            for row in rows:
                if row.id in raising:
                    case.late.append((row.id, "error"))
                elif row.id in admitted and (reason := case.model.add(row, watermark)):
                    case.late.append((row.id, reason))

    def oracle(self, case):
        """The query itself, with each stream's name standing for one window's rows."""
        windows = case.model.windows(min(self.peaks[stream] for stream in case.query.admits))
        if not windows:
            return []
        values = ", ".join(
            f"""('{timestamp(start)}'::timestamptz, '{timestamp(end)}'::timestamptz,
                 ARRAY{ids}, {closed})"""
            for start, end, ids, closed in windows
        )
        names = [
            f"{stream} AS MATERIALIZED (SELECT * FROM {stream} WHERE id = ANY (w.ids) ORDER BY id)"
            for stream in self.peaks
        ] + [f"{name} AS ({query})" for name, query in VIEWS.items()]
        sql = case.query.sql.replace("streamwin.window_start()", "w.opens")
        sql = sql.replace("streamwin.window_end()", "w.ends")
        return self.db.rows(f"""
            SELECT ROW(w.opens, w.ends, q.*, w.closed)::text
            FROM (VALUES {values}) w(opens, ends, ids, closed),
                 LATERAL (WITH {", ".join(names)} SELECT * FROM ({sql}) q OFFSET 0) q""")

    def fail(self, case, window, problem):
        self.failures.append(
            f"seed {self.seed}, {window}, {case.model.spec}\n{case.query.sql}\n{problem}"
        )

    def compare(self, case, window, sql, expected):
        actual, expected = collections.Counter(self.db.rows(sql)), collections.Counter(expected)
        self.tally["rows"] += expected.total()
        if actual != expected:
            lines = [
                f"  {label} {str(row)[:300]}"
                for label, rows in (
                    ("missing", expected - actual),
                    ("unexpected", actual - expected),
                )
                for row in sorted(rows)[:3]
            ]
            self.fail(case, window, "\n".join([sql, *lines]))

    def sync(self):
        """Takes failed windows out of the round, so that the others are still checked."""
        while True:
            try:
                return self.db.execute("SELECT streamwin.sync('4 minutes')")
            except psycopg.Error:
                errors = "SELECT window_name, last_error FROM streamwin.windows"
                failed = dict(self.db.rows(f"{errors} WHERE state = 'failed'"))
                if not failed:
                    raise
            for case in self.cases:
                for window in failed.keys() & case.windows:
                    self.fail(case, window, failed[window])
                    case.windows.remove(window)
                    self.db.execute("SELECT streamwin.drop_window(%s)", [window])

    def check(self, suffix):
        self.sync()
        for case in self.cases:
            self.run_model(case)
            expected = self.oracle(case)
            closed = "WHERE is_closed" if isinstance(case.model, Counted) else ""
            for name in case.windows:
                self.compare(
                    case, name, f"SELECT r0::text FROM {name}{suffix} r0 {closed}", expected
                )
                late = f"SELECT (data ->> 'id')::int, reason::text FROM {name}_late"
                self.compare(case, name, late, case.late)
        self.pending = []

    def restart(self, mode):
        """A clean stop makes checkpoints; after a crash, the log is replayed on top of them."""
        self.db.close()
        self.cluster.restart(mode)
        self.connect()

    def play(self, queries):
        self.create_streams()
        for _ in range(queries):
            self.create_case()
        self.write(0, 50)
        self.sync()
        self.restart(self.rng.choice(["fast", "fast", "immediate"]))
        self.write(50, 80)
        self.check("_live")
        if self.rng.random() < 0.3:
            self.restart("immediate")
        self.write(80, 120)
        for stream in self.peaks:
            self.peaks[stream] = END_OF_TIME
            self.db.execute(
                "SELECT streamwin.advance_watermark(%s, %s)", [stream, timestamp(END_OF_TIME)]
            )
        self.check("")
        self.db.execute(f"DROP SCHEMA round{self.seed} CASCADE")
        self.db.close()
        return self.failures


@pytest.fixture
def server():
    settings = {"max_locks_per_transaction": 256, "synchronous_commit": "on", "fsync": "off"}
    with Cluster(settings) as cluster:
        yield cluster


def test_random_queries_equal_plain_sql(server, report):
    with server.connect() as db:
        available = "SELECT name FROM pg_available_extensions WHERE name IN ('hll', 'tdigest')"
        extensions = sorted(name for (name,) in db.rows(available))
        for extension in ["streamwin", *extensions]:
            db.execute(f"CREATE EXTENSION {extension}")
        db.execute(TYPES)

    tally, failures = collections.Counter(), []
    for seed, done in enumerate(range(0, QUERIES, QUERIES_PER_ROUND), SEED):
        failures += Round(server, seed, extensions, tally).play(
            min(QUERIES - done, QUERIES_PER_ROUND)
        )
    if failures:
        pytest.fail("\n\n".join([f"{len(failures)} failures", *failures[:40]]), pytrace=False)
    report(f"{QUERIES} queries, with extensions {extensions}, equal plain SQL: {dict(tally)}")


@pytest.mark.parametrize(
    ("extension", "call", "tolerance"),
    [
        ("hll", "hll_cardinality(hll_add_agg(hll_hash_integer(v)))", 0),
        ("tdigest", "tdigest_percentile(v, 100, 0.9)", 0.01),
    ],
)
def test_sketches_of_large_groups(db, extension, call, tolerance):
    """These states are saved and combined many times, unlike most of the random queries'."""
    if not db.rows("SELECT 1 FROM pg_available_extensions WHERE name = %s", [extension]):
        pytest.skip(f"{extension} is not installed")
    db.execute(f"""
        CREATE EXTENSION {extension};
        CREATE TABLE s (ts timestamptz, k int, v int);
        SELECT streamwin.create_stream('s', 'ts');
        SELECT streamwin.create_window('w', streamwin.hop('3 minutes', '1 minute'),
                                       'SELECT k, {call} AS x FROM s GROUP BY k');
        INSERT INTO s SELECT timestamptz '2025-01-01' + n * interval '5 ms', n % 2, n * 7919 % 50021
        FROM generate_series(0, 59999) n""")
    db.sync()
    assert db.value("SELECT streamwin.explain('w')").startswith("Strategy: partial aggregate")
    pairs = db.rows(f"""
        SELECT x, (SELECT {call} FROM s WHERE k = w.k AND ts >= window_start AND ts < window_end)
        FROM w_live w""")
    assert len(pairs) == 14
    for actual, expected in pairs:
        assert actual == pytest.approx(expected, rel=tolerance, abs=0)
