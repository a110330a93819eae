"""Every kind of window against a model: its live view, its recovery, key and fire()."""

import itertools
import random

import pytest

from harness import wait_until

BOUND = 30


def on_grid(size, step, cumulative=False):
    def windows(rows):
        for start in range(0, max(row.t for row in rows) + 1, size if cumulative else step):
            for end in range(start + (step if cumulative else size), start + size + 1, step):
                yield start, end, [row for row in rows if start <= row.t < end], None

    return windows


def sessions(gap):
    def windows(rows):
        spans = []
        for row in sorted(rows, key=lambda row: row.t):
            if not spans or row.t > spans[-1][-1].t + gap:
                spans.append([])
            spans[-1].append(row)
        return [(span[0].t, span[-1].t + gap, span, None) for span in spans]

    return windows


def spanning(rows, closed):
    times = [row.t for row in rows]
    return min(times, default=0), max(times, default=0), rows, closed


def counted(size, slide):
    def windows(rows):
        for end in range(slide, len(rows) + slide, slide):
            yield spanning(rows[max(end - size, 0) : end], end <= len(rows))

    return windows


def until_multiple_of_7(rows):
    cuts = [0] + [i + 1 for i, row in enumerate(rows) if row.id % 7 == 0]
    yield from (spanning(rows[start:end], True) for start, end in itertools.pairwise(cuts))
    yield spanning(rows[cuts[-1] :], False)


# name: (spec, a function from one key's rows to its windows)
KINDS = {
    "tumble": ("tumble('10 s')", on_grid(10, 10)),
    "hop": ("hop('15 s', '5 s')", on_grid(15, 5)),
    "hop_uneven": ("hop('10 s', '4 s')", on_grid(10, 4)),
    "hop_gaps": ("hop('5 s', '10 s')", on_grid(5, 10)),
    "cumulate": ("cumulate('20 s', '5 s')", on_grid(20, 5, cumulative=True)),
    "session": ("session('6 s')", sessions(6)),
    "count": ("count_window(4)", counted(4, 4)),
    "count_sliding": ("count_window(6, 4)", counted(6, 4)),
    "count_gaps": ("count_window(2, 5)", counted(2, 5)),
    "global": ("global('id % 7 = 0')", until_multiple_of_7),
}

# The first is kept as running totals and the second as rows.
AGGREGATES = {"sum": ("sum(id)", sum), "ids": ("array_agg(id ORDER BY id)", sorted)}


class Row:
    def __init__(self, number, choose):
        self.id, self.k = number, choose.randrange(3)
        self.t = 100 + 2 * number - choose.randrange(BOUND)


def expected(windows, aggregate, rows):
    watermark = max(row.t for row in rows) - BOUND
    return sorted(
        (start, end, k, aggregate(row.id for row in members), end <= watermark if c is None else c)
        for k in {row.k for row in rows}
        for start, end, members, c in windows([row for row in rows if row.k == k])
        if members
    )


def actual(db, relation, column="value"):
    return sorted(
        db.rows(f"""SELECT extract(epoch FROM window_start)::int,
                           extract(epoch FROM window_end)::int, k, {column}, is_closed
                    FROM {relation}""")
    )


def create_stream(db):
    db.execute(f"""
        CREATE TABLE s (id int, k int, t int);
        SELECT streamwin.create_stream('s', 't', time_unit => 's', out_of_orderness => '{BOUND} s')
    """)


def create(db, name, spec, query, options="emit_when_stalled => NULL"):
    db.execute(
        f"SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$$, {options})"
    )


@pytest.mark.parametrize("early", [False, True], ids=["closed_only", "emit_every"])
def test_live_view_and_recovery(db, early):
    create_stream(db)
    windows = {}
    for (kind, (spec, model)), (label, (sql, aggregate)) in itertools.product(
        KINDS.items(), AGGREGATES.items()
    ):
        windows[f"{kind}_{label}"] = model, aggregate
        options = "emit_when_stalled => NULL" + (", emit_every => '1 ms'" if early else "")
        create(db, f"{kind}_{label}", spec, f"SELECT k, {sql} AS value FROM s GROUP BY k", options)

    choose, rows = random.Random(1), []

    def insert():
        batch = [Row(len(rows) + i + 1, choose) for i in range(choose.randint(1, 9))]
        db.copy_rows("s", [(row.id, row.k, row.t) for row in batch])
        rows.extend(batch)

    def check():
        db.sync()
        for name, (model, aggregate) in windows.items():
            want = expected(model, aggregate, rows)
            assert actual(db, f"{name}_live") == want, name
            if early:
                wait_until(lambda: actual(db, name) == want, f"open rows in {name}")  # noqa: B023
            else:
                assert actual(db, name) == [row for row in want if row[-1]], name

    for step in range(12):
        since = db.value("SELECT now()")
        insert()
        insert()
        if step == 6:
            query = "SELECT bool_and(checkpoint_at > %s) FROM streamwin.windows"
            wait_until(lambda: db.value(query, [since]) or early, "checkpoints")  # noqa: B023
        if step in (3, 8):
            db.end_worker()
        check()


@pytest.mark.parametrize("kind", ["session", "count_sliding", "global"])
def test_key_apart_from_group_by(db, kind):
    """Windows belong to k, and each is grouped by something else."""
    spec, model = KINDS[kind]
    create_stream(db)
    create(db, "w", spec, "SELECT min(k) AS k, sum(id) FROM s GROUP BY id % 2", "key => 'k + 1'")
    choose = random.Random(2)
    rows = [Row(i, choose) for i in range(1, 100)]
    db.copy_rows("s", [(row.id, row.k, row.t) for row in rows])
    db.sync()

    def halves(rows):
        for (start, end, members, closed), parity in itertools.product(model(rows), (0, 1)):
            yield start, end, [row for row in members if row.id % 2 == parity], closed

    assert actual(db, "w_live", "sum") == expected(halves, sum, rows)


def test_fire_takes_effect_in_order_with_rows(db):
    create_stream(db)
    for name in ("w", "other"):
        create(db, name, "global()", "SELECT k, sum(id) AS value FROM s GROUP BY k")
    db.execute("""
        INSERT INTO s VALUES (1, 1, 20), (2, 1, 10), (4, 2, 30);
        SELECT streamwin.fire('w'), streamwin.fire('w');
        INSERT INTO s VALUES (8, 1, 5)""")
    db.execute("BEGIN; SELECT streamwin.fire('w'); ROLLBACK")
    db.sync()
    db.end_worker()
    db.sync()
    assert actual(db, "w_live") == [(5, 5, 1, 8, False), (10, 20, 1, 3, True), (30, 30, 2, 4, True)]
    assert actual(db, "other") == []

    db.execute("INSERT INTO s SELECT 1, k, 40 FROM generate_series(1, 20000) k")
    db.execute("SELECT streamwin.fire('w')")
    db.sync()
    assert db.rows("SELECT count(*), sum(value), bool_and(is_closed) FROM w_live") == [
        (20002, 20015, True)
    ]


@pytest.mark.parametrize("spec", ["global(ttl => '1 hour')", "count_window(5, ttl => '1 hour')"])
def test_ttl_in_event_time(db, spec):
    create_stream(db)
    create(db, "w", spec, "SELECT k, sum(id) AS value FROM s GROUP BY k")
    db.execute("INSERT INTO s VALUES (1, 1, 0), (2, 2, 0), (4, 2, 1)")
    db.execute("SELECT streamwin.advance_watermark('s', to_timestamp(3600))")
    db.execute("INSERT INTO s VALUES (8, 1, 2), (16, 2, 2)")
    db.sync()
    assert actual(db, "w_live") == [(0, 0, 1, 1, True), (0, 2, 2, 22, False), (2, 2, 1, 8, False)]


@pytest.mark.parametrize(
    ("spec", "lateness"),
    [
        ("session('6 s')", "20 s"),
        ("hop('15 s', '5 s')", "20 s"),
        ("cumulate('20 s', '5 s')", "7 s"),
        ("count_window(6, 4, ttl => '1 hour')", "0"),
    ],
)
def test_results_do_not_depend_on_the_worker(db, spec, lateness):
    """With late rows, one window writes early and recovers; the other reads all in one go."""
    create_stream(db)
    query = "SELECT count(*), sum(id) FROM s GROUP BY k"
    options = f"allowed_lateness => '{lateness}'"
    create(db, "eager", spec, query, f"{options}, emit_every => '1 ms'")
    create(db, "backlogged", spec, query, f"{options}, emit_when_stalled => NULL")
    db.execute("SELECT streamwin.pause_window('backlogged')")

    choose = random.Random(3)
    for number in range(1, 400):
        row = Row(number, choose)
        time = row.t - choose.randrange(2 * BOUND) + number // 130 * 3600
        db.execute("INSERT INTO s VALUES (%s, %s, %s)", [row.id, row.k, time])
        if number % 7 == 0:
            db.sync()
        if number % 150 == 0:
            db.end_worker()
    db.execute("SELECT streamwin.resume_window('backlogged')")
    db.sync()

    assert db.assert_same("TABLE eager_live", "TABLE backlogged_live") > 50
    late = "SELECT watermark, reason, data FROM {}_late"
    rows = db.assert_same(late.format("eager"), late.format("backlogged"))
    assert (rows > 0) == (lateness != "0")
