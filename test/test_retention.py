"""keep_rows and keep_results."""

import psycopg
import pytest

from harness import wait_until

COUNTS = "SELECT count(*) FROM events"


def create_window(db, name, spec="tumble('10 min')", options="", query=COUNTS):
    db.execute(f"SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$${options})")


def advance(db, time):
    db.execute(f"SELECT streamwin.advance_watermark('events', '2024-01-01 {time}')")
    db.sync()


def create_events(db, keep="1 hour", layout="", column="timestamptz", options=""):
    db.execute(f"""
        CREATE TABLE events (ts {column}, minute int) {layout};
        SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '1 day',
                                       keep_rows => '{keep}'{options})""")


def load(db, minutes=240, value="t", copies=1):
    db.execute(f"""
        INSERT INTO events SELECT {value}, m
        FROM generate_series(0, {minutes} - 1) m, generate_series(1, {copies}),
             LATERAL (SELECT '2024-01-01'::timestamptz + m * interval '1 min' AS t) t""")


def assert_kept(db, first, last=239, copies=1):
    wait_until(lambda: db.value("SELECT min(minute) FROM events") >= first, "old rows to go")
    assert db.rows("SELECT min(minute), count(*) FROM events") == [
        (first, (last + 1 - first) * copies)
    ]


@pytest.mark.parametrize(
    ("column", "value", "options"),
    [
        ("timestamptz", "t", ""),
        ("timestamp", "t AT TIME ZONE 'Asia/Tokyo'", ", timezone => 'Asia/Tokyo'"),
        ("bigint", "extract(epoch FROM t) * 1e9", ", time_unit => 'ns'"),
        ("numeric", "extract(epoch FROM t)", ", time_unit => 's'"),
    ],
)
def test_whole_windows_of_rows_go(db, column, value, options):
    """There are enough rows for several steps, which one type takes through an index."""
    create_events(db, column=column, options=options)
    if column == "bigint":
        db.execute("CREATE INDEX ON events (ts)")
    create_window(db, "counts")
    load(db, value=value, copies=150)
    advance(db, "03:05")
    assert_kept(db, 120, copies=150)
    assert db.rows("SELECT count(*), min(count) FROM counts") == [(18, 1500)]


def test_the_slowest_window_decides(db):
    create_events(db)
    load(db)
    create_window(db, "counts")
    create_window(db, "lenient", "hop('30 min', '10 min')", ", allowed_lateness => '20 min'")
    create_window(db, "paused")
    advance(db, "01:20")
    db.execute("SELECT streamwin.pause_window('paused')")
    advance(db, "03:00")
    assert_kept(db, 20)

    db.execute("SELECT streamwin.resume_window('paused')")
    assert_kept(db, 80)
    db.execute("SELECT streamwin.alter_stream('events', keep_rows => '0')")
    assert_kept(db, 140)
    with pytest.raises(psycopg.Error, match="remove"):
        db.execute("SELECT streamwin.refresh('counts', '2024-01-01', '2024-01-01 01:00')")


@pytest.mark.parametrize("spec", ["session('5 min')", "count_window(90)"])
def test_rows_of_open_keyed_windows_stay(db, spec):
    create_events(db, keep="0")
    create_window(db, "counts", spec, query=f"{COUNTS} WHERE minute NOT BETWEEN 90 AND 159")
    load(db)
    advance(db, "03:50")
    assert_kept(db, 160)


def test_partitions_go_whole_and_writers_do_not_wait(db):
    create_events(db, layout="PARTITION BY RANGE (ts)")
    for hour in range(4):
        db.execute(f"""CREATE TABLE hour_{hour} PARTITION OF events
                       FOR VALUES FROM ('2024-01-01 {hour}:00') TO ('2024-01-01 {hour + 1}:00')""")
    db.execute("CREATE VIEW needs_it AS TABLE hour_1")
    create_window(db, "counts")
    load(db)

    def exists(name):
        return db.value("SELECT to_regclass(%s) IS NOT NULL", [name])

    with db.another() as writer, writer.transaction():
        writer.execute("INSERT INTO events VALUES ('2024-01-01 03:59', 240)")
        advance(db, "03:30")
        assert_kept(db, 150)
        assert db.value("SELECT pg_relation_size('hour_0') + pg_relation_size('hour_1')") == 0
        assert exists("hour_0")
    wait_until(lambda: not exists("hour_0"), "the partition to be dropped")
    assert exists("hour_1")
    assert_kept(db, 150, last=240)


def test_deletes_as_the_owner_and_survives_errors(db):
    owner = f"owner_{db.info.dbname}"
    create_events(db)
    db.execute(f"""
        CREATE ROLE {owner};
        ALTER TABLE events OWNER TO {owner};
        CREATE TABLE audit (who name);
        GRANT INSERT ON audit TO {owner};
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.audit VALUES (current_user); RETURN NULL; END';
        CREATE TRIGGER audit AFTER DELETE ON events FOR EACH ROW EXECUTE FUNCTION audit()""")
    create_window(db, "counts", options=", keep_results => '1 hour'")
    db.execute("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;
        CREATE TRIGGER refuse BEFORE DELETE ON counts FOR EACH ROW EXECUTE FUNCTION refuse()""")
    load(db)
    advance(db, "02:00")
    assert_kept(db, 60)
    assert db.rows("SELECT who, count(*) FROM audit GROUP BY 1") == [(owner, 60)]
    advance(db, "03:00")
    assert db.value("SELECT count(*) FROM counts") == 18


def test_keep_results(db):
    db.execute("""CREATE TABLE events (ts timestamptz, minute int);
                  SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '1 day')""")
    create_window(db, "counts", options=", keep_results => '1 hour'")
    create_window(db, "lenient", options=", keep_results => '0', allowed_lateness => '30 min'")
    create_window(db, "forever")
    load(db)
    advance(db, "01:30")
    db.execute("INSERT INTO events VALUES (NULL, 1), ('2024-01-01 01:00', 2)")
    advance(db, "02:50")
    db.execute("INSERT INTO events VALUES (NULL, 3), ('2024-01-01 02:10', 4)")
    advance(db, "03:00")

    def left():
        return db.rows("""
            SELECT (SELECT count(*) FROM counts), (SELECT count(*) FROM lenient),
                   ARRAY(SELECT (data->>'minute')::int FROM counts_late ORDER BY 1)""")

    wait_until(lambda: left() == [(6, 3, [3, 4])], "old results to go")
    assert db.value("SELECT count(*) FROM forever") == 18
    db.execute("SELECT streamwin.alter_window('forever', keep_results => '20 min')")
    wait_until(lambda: db.value("SELECT count(*) FROM forever") == 2, "the option to take effect")
    assert db.value("SELECT count(*) FROM events") == 244


def test_keep_rows_needs_a_time_column(db):
    db.execute("CREATE TABLE events (n int)")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="keep_rows needs"):
        db.execute("SELECT streamwin.create_stream('events', NULL, keep_rows => '1 hour')")
