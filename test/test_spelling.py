"""Names, keywords and intervals as people type them, and every option through alter."""

import datetime

import pytest

STREAM = '"My App"."Clicks"'
WINDOW = '"My App"."Per Minute"'


@pytest.fixture
def clicks(db):
    db.execute(f"""
        CREATE SCHEMA "My App";
        CREATE TABLE {STREAM} ("Ts" timestamptz, "Region" text, url text, amount int, ms bigint);
        SELECT streamwin.create_stream(
            '{STREAM}', 'Ts', source_column => '"Region"', sources => '{{eu,US}}',
            columns => '{{URL,Amount}}', on_update => 'ERROR', timezone => 'europe/paris',
            out_of_orderness => 'PT5S');
    """)
    return db


def test_names_and_keywords(clicks):
    db = clicks
    db.execute(f"""
        SELECT streamwin.create_window('{WINDOW}', streamwin.tumble('1m'),
            $$ select URL, sum(amount) from {STREAM} group by 1; -- total $$, on_late => 'Repair');
        SELECT streamwin.create_window(
            query => 'select count(*) from {STREAM}', name => 'Public.PerHour',
            spec => streamwin.hop(slide => '00:30', size => '1h', timezone => 'utc'));
        SELECT streamwin.create_window('carts', streamwin.global('AMOUNT > 5'),
            'select count(*) from {STREAM} c', key => 'URL, "Region"');
    """)
    db.execute(f"""
        INSERT INTO {STREAM} VALUES ('2024-01-01 10:00:10Z', 'eu', 'a', 1),
                                    ('2024-01-01 10:00:20Z', 'US', 'a', 9);
        SELECT streamwin.advance_watermark('{STREAM}', '2024-02-01', 'eu');
        SELECT streamwin.mark_idle(source => 'US', stream => '{STREAM}');
        SELECT streamwin.fire('CARTS');
    """)
    db.sync()
    assert db.rows(f"SELECT url, sum FROM {WINDOW} WHERE is_closed") == [("a", 10)]
    assert db.rows("SELECT count FROM perhour WHERE is_closed") == [(2,), (2,)]
    assert db.rows("SELECT count FROM carts WHERE is_closed") == [(1,), (1,)]

    # The views give names in a form that the functions take.
    db.execute("SELECT streamwin.pause_window(window_name) FROM streamwin.windows")
    assert db.rows("SELECT state FROM streamwin.windows") == [("paused",)] * 3


def assert_each_alters(db, function, name, view, changes):
    """Each call changes its own option and no other."""
    shown = f"SELECT {', '.join(option for option, _, _ in changes)} FROM streamwin.{view}"
    expected = list(db.rows(shown)[0])
    for i, (option, typed, value) in enumerate(changes):
        assert expected[i] != value
        db.execute(f"SELECT streamwin.{function}('{name}', {option} => {typed})")
        expected[i] = value
        assert db.rows(shown) == [tuple(expected)], option


def test_alter_stream(clicks):
    span = datetime.timedelta
    changes = [
        ("timezone", "'UTC'", "UTC"),
        ("out_of_orderness", "'1.5 min'", span(seconds=90)),
        ("completeness", "0.9", 0.9),
        ("source_column", "'URL'", "url"),
        ("sources", "ARRAY['a', 'B']", ["a", "B"]),
        ("idle_timeout", "'00:02'", span(minutes=2)),
        ("idle_advance", "'on'", True),
        ("max_drift", "'1 hour'", span(hours=1)),
        ("max_lag", "'P1D'", span(days=1)),
        ("max_future", "NULL", None),
        ("wait_for_writers", "'0'", span(0)),
        ("columns", "NULL", None),
        ("on_update", "'Ignore'", "ignore"),
        ("keep_rows", "'1 month'", span(days=30)),
    ]
    assert_each_alters(clicks, "alter_stream", STREAM, "streams", changes)
    clicks.execute(f"SELECT streamwin.alter_stream('{STREAM}', 'MS', 'MS')")
    assert clicks.rows("SELECT time_column, time_unit FROM streamwin.streams") == [("ms", "ms")]


def test_alter_window(clicks):
    span = datetime.timedelta
    clicks.execute(f"""SELECT streamwin.create_window('{WINDOW}', streamwin.session('30 min'),
                           'SELECT url, count(*) FROM {STREAM} GROUP BY url')""")
    changes = [
        ("allowed_lateness", "'1 week'", span(weeks=1)),
        ("on_late", "'REPAIR'", "repair"),
        ("key", "'URL'", "url"),
        ("emit_every", "'500 ms'", span(milliseconds=500)),
        ("emit_when_stalled", "NULL", None),
        ("keep_results", "'2 months'", span(days=60)),
        ("max_emit_rate", "1000", 1000),
        ("notify", "'Fresh'", "Fresh"),
        ("parallelism", "2", 2),
    ]
    assert_each_alters(clicks, "alter_window", WINDOW, "windows", changes)
    clicks.sync()
