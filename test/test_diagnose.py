"""Each finding of diagnose() is caused, and then cured by the SQL that it suggests."""

import uuid

import psycopg
import pytest

from harness import Cluster, wait_until

COUNTS = "SELECT k, count(*) AS n FROM events GROUP BY k"


def create(db, stream="", window="", spec="tumble('1 min')", time="timestamptz", query=COUNTS):
    db.execute(f"""
        CREATE TABLE events (ts {time}, k text);
        SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '0'{stream});
        SELECT streamwin.create_window('w', streamwin.{spec}, $${query}$${window})""")


def insert(db, *rows):
    """Rows of (second, k), in one transaction."""
    values = ", ".join(f"(to_timestamp(1735689600 + {s}), '{k}')" for s, k in rows)
    db.execute(f"INSERT INTO events VALUES {values}")


def codes(db, name=None):
    return sorted(db.value("SELECT ARRAY(SELECT code FROM streamwin.diagnose(%s))", [name]))


def find(db, code, name="w"):
    """Waits for a finding, and returns its sentence and remedy."""
    query = "SELECT finding, remedy FROM streamwin.diagnose() WHERE code = %s AND name = %s"
    [found] = wait_until(lambda: db.rows(query, [code, name]), f"the finding {code}", timeout=30)
    return found


def run(db, remedy):
    for statement in remedy.splitlines():
        db.execute(statement)


def cure(db, code, *words, name="w"):
    sentence, remedy = find(db, code, name)
    for word in words:
        assert word in sentence
    run(db, remedy)
    db.sync()
    wait_until(lambda: code not in codes(db), f"{code} to go away", timeout=30)


def closed(db):
    db.sync()
    return db.value("SELECT coalesce(sum(n), 0) FROM w WHERE is_closed")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("tumble('1 min')", "starts at 2025-01-01 00:01:00+00, which fires when the watermark, now"
         " at 2025-01-01 00:01:10+00, reaches 2025-01-01 00:02:00+00"),
        ("hop('1 min', '15 s')", "starts at 2025-01-01 00:00:15+00"),
        ("session('20 s')", "reaches 2025-01-01 00:01:30+00"),
        ("count_window(3)", "every 3 rows"),
        ("global(fire_when => $$k = 'z'$$)", "k = 'z'"),
    ],
)  # fmt: skip
def test_no_rows_and_then_the_next_window(db, spec, expected):
    db.execute("SET TimeZone = 'UTC'")
    timed = spec.startswith(("tumble", "hop", "session"))
    create(db, spec=spec, window=", allowed_lateness => '1 h'" if timed else "")
    assert codes(db) == ["no_rows"]
    insert(db, (1, "a"), (70, "a"))
    db.sync()
    assert codes(db) == ["ok"]
    assert expected in find(db, "ok")[0]


def test_what_a_name_covers(db):
    create(db)
    db.execute("""
        CREATE TABLE unread (ts timestamptz);
        CREATE TABLE plain (ts timestamptz);
        SELECT streamwin.create_stream('unread', 'ts');
        SELECT streamwin.create_window('up', streamwin.tumble('1 h'), 'SELECT sum(n) FROM w')""")
    names = "SELECT ARRAY(SELECT name FROM streamwin.diagnose(%s))"
    assert db.value(names, [None]) == ["unread", "up", "w"]
    assert db.value(names, ["up"]) == ["up", "w"]
    assert db.value(names, ["w"]) == db.value(names, ["events"]) == ["w"]
    assert codes(db, "unread") == ["no_windows"]
    with pytest.raises(psycopg.errors.UndefinedObject):
        codes(db, "plain")


def test_source_that_never_came(db):
    create(db, ", source_column => 'k', sources => $${a,o'hare}$$")
    insert(db, (1, "a"), (70, "a"))
    assert closed(db) == 0
    cure(db, "silent_source", "'o''hare'", "no rows")
    assert closed(db) == 1


def test_source_that_fell_silent(db):
    create(db, ", source_column => 'k'", ", emit_when_stalled => '50 ms'")
    insert(db, (1, "a"), (2, "b"))
    insert(db, (70, "a"))
    cure(db, "silent_source", "'b'", "sent nothing for")
    assert closed(db) == 2


def test_silent_stream_of_a_join(db):
    db.execute("CREATE TABLE other (ts timestamptz); SELECT streamwin.create_stream('other', 'ts')")
    create(db, query="SELECT count(*) AS n FROM events LEFT JOIN other USING (ts)")
    insert(db, (1, "a"), (70, "a"))
    cure(db, "silent_source", "Stream public.other")
    assert closed(db) == 1


def test_lagging_source(db):
    create(db, ", source_column => 'k'", ", emit_when_stalled => '1 h'")
    insert(db, (1, "b"), (601, "a"))
    cure(db, "lagging_source", "'b'", "00:10:00 behind")
    assert closed(db) == 1


def test_stalled_stream(db):
    create(db, window=", emit_when_stalled => '50 ms'")
    insert(db, (1, "a"))
    cure(db, "stalled", "Nothing has arrived")
    assert closed(db) == 1


def test_open_transaction(db):
    create(db)
    writer = db.another()
    writer.execute("BEGIN")
    insert(writer, (2, "a"))
    insert(db, (1, "a"), (70, "a"))
    assert closed(db) == 0
    cure(db, "open_transaction", f"Process {writer.info.backend_pid} ")
    wait_until(lambda: closed(db) == 1, "the window")
    writer.close()


@pytest.mark.parametrize(("unit", "factor"), [("ms", 1), ("s", 1e3), ("s", 1e9)])
def test_wrong_unit(db, unit, factor):
    """The times come out as 1970, as far in the future, and as out of range."""
    create(db, f", time_unit => '{unit}'", time="bigint")
    row = f"INSERT INTO events VALUES (extract(epoch FROM now()) * {factor}, 'a')"
    db.execute(row)
    cure(db, "wrong_unit", name="events")
    db.execute(row)
    db.sync()
    assert db.value("SELECT now() - watermark < '1 min' FROM streamwin.windows")
    assert not {"wrong_unit", "rows_ahead"} & set(codes(db))


@pytest.mark.parametrize(("given", "real"), [("Asia/Tokyo", "UTC"), ("UTC", "Asia/Kathmandu")])
def test_wrong_zone(db, given, real):
    create(db, f", timezone => '{given}'", time="timestamp")
    row = f"INSERT INTO events VALUES (now() AT TIME ZONE '{real}', 'a')"
    db.execute(row)
    cure(db, "wrong_zone", given, name="events")
    db.execute(row)
    db.sync()
    assert db.value("SELECT now() - watermark < '1 min' FROM streamwin.windows")
    assert codes(db) == ["ok"]


def test_rows_ahead_of_the_clock(db):
    create(db)
    db.execute("INSERT INTO events VALUES (now() + '1 day', 'a')")
    cure(db, "rows_ahead", "max_future", name="events")
    db.execute("INSERT INTO events VALUES (now() + '2 days', 'a')")
    assert closed(db) == 1


def test_late_share(db):
    def disorderly(start):
        for second in range(start, start + 600, 60):
            insert(db, (second, "a"))
            insert(db, (second - 90, "a"))
        db.sync()

    create(db)
    disorderly(0)
    cure(db, "late_rows", "10 of 20 rows", "need up to 00:01:3")
    cure(db, "uncounted_rows")
    disorderly(6000)
    assert db.value("SELECT count(*) FROM w_late WHERE repaired_at IS NULL") == 0
    assert db.value("SELECT sum(n) FROM w_live") == 40


def test_rejected_rows(db):
    create(db, query="SELECT sum(k::int) AS n FROM events")
    insert(db, (1, "x"), (2, "1"))
    cure(db, "rejected_rows", 'type integer: "x"')
    assert codes(db) == ["ok"]


def test_backlog_behind_a_rate_limit(db):
    create(db, window=", max_emit_rate => 0.001")
    insert(db, *[(minute * 60, "a") for minute in range(5)])
    insert(db, (301, "a"))
    cure(db, "backlog", "1 rows", "max_emit_rate")
    assert closed(db) == 5


def test_backlog_behind_slow_output(db):
    create(db)
    db.execute("""
        CREATE TABLE brake AS SELECT;
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            WHILE EXISTS (SELECT FROM brake) LOOP PERFORM pg_sleep(0.02); END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER dawdle BEFORE INSERT ON w FOR EACH ROW EXECUTE FUNCTION dawdle()""")
    insert(db, (1, "a"), (70, "a"))
    sentence, remedy = find(db, "backlog")
    assert "More workers" in sentence
    db.execute("DELETE FROM brake")
    run(db, remedy)
    assert closed(db) == 1
    assert db.rows("SELECT parallelism, backlog_rows FROM streamwin.windows") == [(2, 0)]


def test_paused_window(db):
    create(db)
    db.execute("SELECT streamwin.pause_window('w')")
    insert(db, (1, "a"), (70, "a"))
    cure(db, "paused", "2 rows", "log")
    assert closed(db) == 1


def test_failed_window(db):
    create(db)
    db.execute("ALTER TABLE w ADD CONSTRAINT many CHECK (n > 1)")
    insert(db, (1, "a"), (70, "a"))
    sentence, remedy = find(db, "failed")
    assert '"many"' in sentence
    db.execute("ALTER TABLE w DROP CONSTRAINT many")
    run(db, remedy)
    assert codes(db) == ["ok"]


def test_blocked_window(db):
    create(db)
    locker = db.another()
    locker.execute("BEGIN; LOCK w")
    insert(db, (1, "a"), (70, "a"))
    cure(db, "blocked", f"process {locker.info.backend_pid}.")
    assert closed(db) == 1
    locker.close()


def test_disabled_capture(db):
    create(db)
    db.execute("""
        ALTER EVENT TRIGGER streamwin_after_alter DISABLE;
        ALTER TABLE events DISABLE TRIGGER USER;
        ALTER EVENT TRIGGER streamwin_after_alter ENABLE ALWAYS""")
    cure(db, "capture_disabled", "public.events", name="events")
    insert(db, (1, "a"), (70, "a"))
    assert closed(db) == 1


def test_unfinished_restore(db):
    create(db)
    db.execute("DELETE FROM streamwin.stream_attached")
    assert codes(db) == ["restore_unfinished"] * 2
    cure(db, "restore_unfinished", name="events")
    insert(db, (1, "a"), (70, "a"))
    assert closed(db) == 1


def test_no_worker_slot_and_then_spilling():
    """The logical replication launcher takes one slot, and ours another."""
    with Cluster({"max_worker_processes": 2, "streamwin.max_state_memory": "64kB"}) as cluster:
        with cluster.connect() as db:
            db.execute("CREATE EXTENSION streamwin")
            create(db)
            db.execute("INSERT INTO events SELECT now(), generate_series(1, 50000)")
            run(db, find(db, "no_worker")[1])
        cluster.restart()
        with cluster.connect() as db:
            db.sync()
            assert codes(db) == ["spilling"]
            cure(db, "spilling", "64kB")
            assert db.value("SELECT sum(n) FROM w_live") == 50000


def test_prepared_transaction():
    with Cluster({"max_prepared_transactions": 2}) as cluster, cluster.connect() as db:
        db.execute("CREATE EXTENSION streamwin")
        create(db)
        db.execute("BEGIN")
        insert(db, (2, "a"))
        db.execute("PREPARE TRANSACTION 'slow'")
        insert(db, (1, "a"), (70, "a"))
        cure(db, "open_transaction", "Prepared transaction 'slow'")
        wait_until(lambda: closed(db) == 2, "the window")


@pytest.fixture
def role(db):
    name = f"role_{uuid.uuid4().hex}"
    db.execute(f"CREATE ROLE {name}")
    yield name
    db.execute(f"RESET ROLE; DROP OWNED BY {name}; DROP ROLE {name}")


def test_roles_learn_no_more_than_the_views_tell(db, role):
    def report(grant):
        db.execute(f"RESET ROLE; {grant} TO {role}; SET ROLE {role}")
        return db.value("SELECT string_agg(d::text, ' ') FROM streamwin.diagnose() d")

    create(db, ", source_column => 'k', sources => '{secret_source}'", query=(
        "SELECT sum(k::int) AS n FROM events"))  # fmt: skip
    db.execute("""SELECT streamwin.create_window('broken', streamwin.count_window(1),
                                                 'SELECT max(k)::int FROM events')""")
    insert(db, (1, "1"), (2, "secret_value"), (70, "1"))
    find(db, "silent_source")
    assert "secret_value" in find(db, "failed", "broken")[0]

    assert report("GRANT USAGE ON SCHEMA public") is None
    with pytest.raises(psycopg.errors.UndefinedObject):
        codes(db, "w")
    for grant in ("GRANT SELECT ON w, broken", "GRANT pg_monitor"):
        text = report(grant)
        assert "silent_source" in text
        assert "failed" in text
        assert "secret" not in text
    assert "secret_source" in report("GRANT SELECT ON events")


def test_odd_names_and_search_paths(db):
    db.execute("""
        CREATE SCHEMA "it's";
        CREATE FUNCTION "it's".format(text, regclass) RETURNS text RETURN 'wrong';
        SET search_path = "it's", pg_catalog""")
    create(db)
    db.execute("SELECT streamwin.pause_window('w')")
    remedy = find(db, "paused")[1]
    db.execute("RESET search_path")
    run(db, remedy)
    assert db.rows("SELECT name, code FROM streamwin.diagnose()") == [('"it\'s".w', "no_rows")]
