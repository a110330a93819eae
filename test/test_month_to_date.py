"""cumulate() with a size in months and a step in days or less, against plain SQL."""

import psycopg
import pytest

CASES = [
    ("UTC", "1 month", "1 day", "1970-01-01"),
    ("America/New_York", "1 month", "6 hours", "1970-01-01"),
    ("Europe/Paris", "3 months", "1 day", "1970-01-01"),
    ("Australia/Sydney", "1 year", "1 day", "1970-01-01"),
    ("Asia/Kolkata", "1 month", "12 hours", "2023-01-31 09:00"),
]


def oracle(size, step, origin):
    """Bounds are worked out on the wall clock, and read in the session's time zone."""
    return f"""
        SELECT first::timestamptz, last::timestamptz, count(*), sum(v)
        FROM generate_series(0, 700) n,
             LATERAL (SELECT timestamp '{origin}' + n * interval '{size}',
                             timestamp '{origin}' + (n + 1) * interval '{size}') c(first, next),
             generate_series(first + '{step}', next, '{step}') last, e
        WHERE next > '2023-01-01' AND first < '2025-01-01' AND ts >= first AND ts < last
        GROUP BY 1, 2
    """


def create(db, spec):
    db.execute(f"""
        CREATE TABLE e (ts timestamptz, v int);
        SELECT streamwin.create_stream('e', 'ts');
        SELECT streamwin.create_window('w', streamwin.{spec}, 'SELECT count(*), sum(v) FROM e',
                                       on_late => 'repair', allowed_lateness => '3 days');
    """)


@pytest.mark.parametrize(("zone", "size", "step", "origin"), CASES)
def test_against_sql(db, zone, size, step, origin):
    db.execute(f"SET timezone = '{zone}'; SET jit = off")
    given = "" if origin.startswith("1970") else f", '{origin}'"
    create(db, f"cumulate('{size}', '{step}'{given})")
    expected = oracle(size, step, origin)
    results = "SELECT window_start, window_end, count, sum FROM {}"

    db.execute("""
        INSERT INTO e SELECT ts, n
        FROM generate_series(timestamptz '2023-11-20', '2024-05-02', '31 hours')
             WITH ORDINALITY s(ts, n)
    """)
    db.sync()
    assert db.assert_same(results.format("w_live"), expected) > 150

    # The ends of short months, within allowed_lateness and beyond it.
    db.end_worker()
    db.execute("""INSERT INTO e VALUES ('2024-04-30 23:59:59.999999', 1), ('2024-05-01', 2),
                                       ('2024-02-29 23:59:59.999999', 3), ('2024-03-01', 4)""")
    db.execute("SELECT streamwin.advance_watermark('e', 'infinity')")
    db.sync()
    db.assert_same(results.format("w WHERE is_closed"), expected)
    assert not db.rows("SELECT * FROM streamwin.verify('w')")


def test_a_short_month_closes_at_its_end(db):
    db.execute("SET timezone = 'UTC'")
    create(db, "cumulate('1 month', '1 day')")
    db.execute("INSERT INTO e VALUES ('2023-02-27', 1)")
    closed = "SELECT window_end::date::text FROM w WHERE is_closed ORDER BY 1"
    for time, ends in (
        ("2023-02-28 23:59:59.999999", [("2023-02-28",)]),
        ("2023-03-01", [("2023-02-28",), ("2023-03-01",)]),
    ):
        db.execute("SELECT streamwin.advance_watermark('e', %s)", [time])
        db.sync()
        assert db.rows(closed) == ends


def test_far_times(db):
    db.execute("SET timezone = 'UTC'")
    create(db, "cumulate('1 month', '1 day')")
    db.execute("INSERT INTO e VALUES ('4700-04-30 BC', 1), ('294000-04-30', 2)")
    db.execute("SELECT streamwin.advance_watermark('e', 'infinity')")
    db.sync()
    assert db.rows(
        "SELECT window_start::date::text, window_end::date::text FROM w ORDER BY sum"
    ) == [
        ("4700-04-01 BC", "4700-05-01 BC"),
        ("294000-04-01", "294000-05-01"),
    ]


def test_a_step_must_divide_a_day(db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="does not divide every month"):
        create(db, "cumulate('1 month', '1 week')")
