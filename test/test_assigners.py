"""Tumble, hop and cumulate windows under seeded random sizes, origins and times.

Times gather round changes of the zone's offset, 1970 and the ends of the range.
STREAMWIN_SEED varies the run.
"""

import os
import random

import pytest

SEED = int(os.environ.get("STREAMWIN_SEED", "1"))

# zone: instants at which its offset changed
ZONES = {
    "UTC": ["2024-02-29"],
    "Asia/Kolkata": ["1945-10-14 17:30"],
    "Asia/Kathmandu": ["1985-12-31 18:30"],
    "America/New_York": ["2024-03-10 07:00", "2024-11-03 06:00", "1883-11-18 17:00"],
    "America/St_Johns": ["2010-03-14 03:31", "2010-11-07 02:31"],
    "America/Sao_Paulo": ["2018-11-04 03:00", "2019-02-17 02:00"],
    "America/Havana": ["2024-03-10 05:00", "2024-11-03 05:00"],
    "Australia/Lord_Howe": ["2024-04-06 15:00", "2024-10-05 15:30"],
    "Pacific/Apia": ["2011-12-30 10:00", "1892-07-04 11:26:56"],
}
ORDINARY = ["1970-01-01", "1901-01-01", "0001-01-01", "2500-03-14"]
FIRST, LAST = "4714-11-24 00:00+00 BC", "294276-12-31 23:59:59.999999+00"
TICK = "interval '1 microsecond'"
ORDINARY_RANGE = "BETWEEN '4000-01-01 BC' AND '200000-01-01'"

FIXED = ["7 ms", "1 s", "7 minutes", "1 hour"]
WALL_CLOCK = ["61 minutes", "2 hours", "6 hours", "1 day", "3 days", "1 week", "2 weeks"]
MONTHS = {"1 month": 1, "3 months": 3, "1 year": 12}


def fill(db, zone, choose):
    db.execute("CREATE TABLE s (ts timestamptz)")
    db.execute("SELECT streamwin.create_stream('s', 'ts', timezone => %s)", [zone])

    def microseconds():
        return choose.choice([0, 1, choose.randrange(10 ** choose.choice([7, 10, 11, 13]))])

    anchors = [(f"{instant} UTC", sign) for instant in ZONES[zone] + ORDINARY for sign in (1, -1)]
    rows = [
        (anchor, sign * microseconds())
        for anchor, sign in [*anchors, (FIRST, 1), (LAST, -1)]
        for _ in range(12)
    ]
    db.execute(
        f"""INSERT INTO s SELECT anchor::timestamptz + n * {TICK}
            FROM unnest(%s::text[], %s::bigint[]) r (anchor, n)""",
        [list(column) for column in zip(*rows, strict=True)],
    )


def create(db, name, spec):
    db.execute(f"""SELECT streamwin.create_window('{name}', streamwin.{spec},
                     'SELECT count(*), min(ts), max(ts) FROM s', emit_when_stalled => NULL)""")


def none(db, query):
    assert db.rows(f"SELECT r::text FROM ({query}) r LIMIT 5") == [], query


def check_contents(db, name):
    """Each window is there once, and has just the rows with start <= time < end."""
    db.assert_same(
        f"SELECT window_start, window_end, count, min, max FROM {name}_live",
        f"""SELECT window_start, window_end, count(*), min(ts), max(ts)
            FROM (SELECT DISTINCT window_start, window_end FROM {name}_live) w
            JOIN (SELECT ts FROM s EXCEPT ALL SELECT event_time FROM {name}_late) r
              ON window_start <= ts AND ts < window_end
            GROUP BY 1, 2""",
    )
    none(db, f"SELECT * FROM {name}_late WHERE reason <> 'no_time' OR event_time {ORDINARY_RANGE}")


def period(size, zone, origin, instant):
    """SQL for which period of the zone's wall clock an instant is in."""
    local = f"({instant}) AT TIME ZONE '{zone}'"
    if size in MONTHS:
        return f"""floor((extract(year FROM {local}) * 12 + extract(month FROM {local}) - 1)
                         / {MONTHS[size]})"""
    start = f"timestamptz '{origin}' AT TIME ZONE '{zone}'" if origin else "'1970-01-01'"
    start = "'1970-01-05'" if "week" in size and not origin else start
    return f"date_bin('{size}', {local}, {start})"


def check_alignment(db, name, size, zone, origin):
    if size in FIXED:
        offset = f"(now() AT TIME ZONE '{zone}' - now() AT TIME ZONE 'UTC')"
        start = f"'{origin}'" if origin else f"timestamptz 'epoch' - {offset}"
        right = f"""window_end - window_start = '{size}'
                    AND date_bin('{size}', window_start, {start}) = window_start"""
    else:
        before, first, last, after = (
            period(size, zone, origin, instant)
            for instant in (
                f"window_start - {TICK}",
                "window_start",
                f"window_end - {TICK}",
                "window_end",
            )
        )
        right = f"{before} < {first} AND {last} <= {first} AND {first} < {after}"
    none(
        db,
        f"""SELECT * FROM {name}_live
            WHERE CASE WHEN window_start {ORDINARY_RANGE} THEN NOT ({right}) END""",
    )


def random_origin(choose, size):
    if size in MONTHS or choose.random() < 0.5:
        return None
    return f"{choose.randint(1950, 2050)}-06-{choose.randint(1, 30)} {choose.randint(0, 23)}:20 UTC"


@pytest.mark.parametrize("zone", ZONES)
def test_tumble(db, zone):
    choose = random.Random(f"{SEED} {zone}")
    fill(db, zone, choose)
    sizes = [choose.choice(FIXED), *choose.sample(WALL_CLOCK, 3), choose.choice(list(MONTHS))]
    windows = {f"w{i}": (size, random_origin(choose, size)) for i, size in enumerate(sizes)}
    db.execute("SELECT streamwin.alter_stream('s', watermark => 'NULL')")
    for name, (size, origin) in windows.items():
        create(db, name, f"tumble('{size}'" + (f", origin => '{origin}')" if origin else ")"))
    db.sync()

    # Rows on both sides of every bound would show a gap or an overlap.
    bounds = " UNION ".join(
        f"SELECT unnest(ARRAY[window_start, window_end]) AS bound FROM {name}_live"
        for name in windows
    )
    db.execute(f"""INSERT INTO s SELECT unnest(ARRAY[bound - {TICK}, bound])
                   FROM ({bounds}) b WHERE bound > '{FIRST}'""")
    db.sync()

    rows = db.value("SELECT count(*) FROM s")
    for name, (size, origin) in windows.items():
        check_contents(db, name)
        check_alignment(db, name, size, zone, origin)
        placed = f"SELECT sum(count) + (SELECT count(*) FROM {name}_late) FROM {name}_live"
        assert db.value(placed) == rows


@pytest.mark.parametrize("zone", ZONES)
def test_hop_and_cumulate(db, zone):
    choose = random.Random(f"{SEED} {zone}")
    fill(db, zone, choose)
    steps = [choose.choice(["20 minutes", "1 hour"]), choose.choice(WALL_CLOCK), "1 month"]
    for i, step in enumerate(steps):
        create(db, f"hop{i}", f"hop(4 * interval '{step}', '{step}')")
        create(db, f"cumulate{i}", f"cumulate(4 * interval '{step}', '{step}')")
        create(db, f"tumble{i}", f"tumble(4 * interval '{step}')")
    db.execute("SELECT streamwin.advance_watermark('s', '2015-01-01')")
    db.sync()

    for i in range(len(steps)):
        check_contents(db, f"hop{i}")
        check_contents(db, f"cumulate{i}")
        # The last of each series of cumulating windows is a tumbling one.
        db.assert_same(
            f"""SELECT window_start, max(window_end), max(count) FROM cumulate{i}_live
                WHERE window_start {ORDINARY_RANGE} GROUP BY 1""",
            f"""SELECT window_start, window_end, count FROM tumble{i}_live
                WHERE window_start {ORDINARY_RANGE}""",
        )
        # Where the offset stays the same, a row is in four hops.
        none(
            db,
            f"""SELECT ts FROM (SELECT DISTINCT ts FROM s WHERE ts < '1800-01-01'
                                                            AND ts {ORDINARY_RANGE}) r
                LEFT JOIN hop{i}_live ON window_start <= ts AND ts < window_end
                GROUP BY ts HAVING count(window_end) <> 4""",
        )
