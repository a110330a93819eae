"""Dumps, copies, upgrades and replicas end with the output of an unbroken run."""

import contextlib
import os
import shutil
import subprocess
import time

import psycopg
import pytest

from harness import CLUSTER_SCRIPT, Cluster, wait_until

SCHEMA = """
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
    CREATE DOMAIN small AS int CHECK (VALUE < 100);
    CREATE TYPE place AS (gone int, x small, moods mood[]);
    ALTER TYPE place DROP ATTRIBUTE gone;
    CREATE TABLE events (gone int, id int, ts timestamptz, mood mood, place place,
                         amount numeric) PARTITION BY HASH (id);
    CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '30 s',
                                   source_column => 'mood', sources => '{sad,ok,happy}');
    ALTER TABLE events DROP COLUMN gone"""

TOTALS = "SELECT mood, count(*) AS n, sum(amount) AS total, avg(id) AS mean FROM events GROUP BY 1"
WINDOWS = {
    "tumbling": ("tumble('1 min')", TOTALS),
    "hopping": ("hop('2 min', '1 min')", "SELECT place, stddev(amount) FROM events GROUP BY 1"),
    "cumulating": (
        "cumulate('4 min', '1 min')",
        "SELECT array_agg(place ORDER BY id) AS places, count(DISTINCT mood) FROM events",
    ),
    "sessions": ("session('20 s')", TOTALS),
    "counted": ("count_window(7)", TOTALS),
    "until": ("global(fire_when => 'id % 11 = 0')", TOTALS),
    "cascade": ("tumble('5 min')", "SELECT mood, sum(n) AS n FROM tumbling GROUP BY 1"),
}


def insert(db, first, last):
    """Every 13th row is far behind, and late unless it comes in the first call."""
    db.execute(f"""
        INSERT INTO events
        SELECT i, timestamptz '2024-01-01' + (i * 5 - (i % 13 = 0)::int * 900) * interval '1 s',
               mood, ROW(i % 4, ARRAY[mood, NULL])::place, i / 7.0
        FROM generate_series({first}, {last}) i,
             LATERAL (SELECT (enum_range(NULL::mood))[i % 3 + 1]) AS pick (mood)""")


def each_window(db, function):
    for name in WINDOWS:
        db.execute(f"SELECT streamwin.{function}('{name}')")


def begin(db):
    """Leaves a checkpoint, open windows, and a backlog behind paused windows."""
    db.execute(SCHEMA)
    insert(db, 1, 50)
    for name, (spec, query) in WINDOWS.items():
        db.execute(f"""SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$$,
                                                      emit_when_stalled => NULL)""")
    insert(db, 51, 150)
    db.sync()
    wait_until(
        lambda: db.value("SELECT bool_and(checkpoint_at IS NOT NULL) FROM streamwin.windows"),
        "checkpoints",
    )
    insert(db, 151, 170)
    db.sync()
    each_window(db, "pause_window")
    insert(db, 171, 900)
    insert(db, 901, 905)


def end(db):
    """Returns all output."""
    each_window(db, "resume_window")
    insert(db, 906, 1000)
    db.sync()
    output = {}
    for name in WINDOWS:
        output[name] = db.rows(f"SELECT w::text FROM {name}_live w ORDER BY 1")
        output[f"{name}_late"] = db.rows(
            f"SELECT source, watermark::text, reason, data::text FROM {name}_late ORDER BY 4"
        )
        assert output[name]
    assert output["tumbling_late"]
    return output


def run(server, *command):
    """Any warning fails the test too."""
    done = subprocess.run(
        command, env={**os.environ, "PGHOST": str(server.dir)}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture(scope="module")
def server():
    """Its database `frozen` is in mid-run, and has been dumped.  `unbroken` is the final output."""
    with Cluster() as server, server.connect() as admin:
        admin.execute("CREATE DATABASE original")
        with server.connect(dbname="original") as db:
            db.execute("CREATE EXTENSION streamwin")
            begin(db)
        admin.execute("CREATE DATABASE frozen TEMPLATE original")
        server.dump = str(server.dir / "dump")
        run(server, "pg_dump", "-Fc", "-f", server.dump, "original")
        with server.connect(dbname="original") as db:
            server.unbroken = end(db)
        admin.execute("DROP DATABASE original")
        yield server


@pytest.fixture
def target(server):
    with server.connect() as admin:
        admin.execute("CREATE DATABASE target")
        with server.connect(dbname="target") as db:
            yield db
        admin.execute("DROP DATABASE target WITH (FORCE)")


def restore(server, *options):
    run(server, "pg_restore", "-d", "target", *options, server.dump)


def test_plain(server, target):
    script = str(server.dir / "dump.sql")
    run(server, "pg_dump", "-f", script, "frozen")
    run(server, "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", script, "target")
    assert end(target) == server.unbroken


@pytest.mark.parametrize(
    "steps",
    [
        ["--single-transaction"],
        ["--jobs=4"],
        ["--section=pre-data", "--section=data", "--section=post-data"],
        ["--no-owner", "--clean"],
    ],
    ids=" ".join,
)
def test_pg_restore(server, target, steps):
    for step in steps:
        if step == "--clean":
            # It warns that the stream loses its triggers.
            subprocess.run(
                ["pg_restore", "-h", server.dir, "-d", "target", step, server.dump], check=True
            )
        else:
            restore(server, step)
    assert end(target) == server.unbroken


@pytest.mark.parametrize("options", [[], ["--disable-triggers"]], ids=str)
def test_data_only(server, target, options):
    restore(server, "--schema-only")
    restore(server, "--data-only", *options)
    target.execute("SELECT streamwin.finish_restore()")
    assert target.value("SELECT streamwin.finish_restore()") == 0
    assert target.value("SELECT bool_and(tgenabled = 'A') FROM pg_trigger WHERE NOT tgisinternal")
    assert end(target) == server.unbroken
    # The next dump needs no such call.
    assert target.value("SELECT bool_and(ispopulated) FROM pg_matviews")


def test_unfinished_restore_is_loud(server, target):
    warnings = []
    target.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    restore(server, "--schema-only")
    restore(server, "--data-only", "--schema=public", "--schema=streamwin")
    target.execute("DELETE FROM streamwin.stream_attached")
    insert(target, 2000, 2010)
    assert warnings == ['no window will count this change to "events"']
    assert target.rows("SELECT DISTINCT state FROM streamwin.windows") == [("restoring",)]
    for call in ("sync()", "advance_watermark('events', now())", "resume_window('tumbling')"):
        with pytest.raises(psycopg.Error, match=r"restore of stream .* is not finished"):
            target.execute(f"SELECT streamwin.{call}")


def test_copy_of_schema_becomes_a_stream_again(server, target):
    restore(server, "--schema-only")
    target.execute("""
        SELECT streamwin.create_stream('events', 'ts');
        SELECT streamwin.create_window('fresh', streamwin.global(),
                                       'SELECT count(*) FROM events')""")
    insert(target, 1, 10)
    target.sync()
    assert target.value("SELECT count FROM fresh_live") == 10


def test_template(server):
    with server.connect() as admin:
        admin.execute("CREATE DATABASE copy TEMPLATE frozen")
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'copy'"
        wait_until(lambda: admin.value(query), "a worker that nobody asked for")
        admin.execute("ALTER DATABASE copy RENAME TO renamed")
        with server.connect(dbname="renamed") as db:
            assert end(db) == server.unbroken
        admin.execute("DROP DATABASE renamed")


def test_time_until_restore_is_downtime(server, target):
    with server.connect() as admin:
        admin.execute("CREATE DATABASE idling")
        with server.connect(dbname="idling") as db:
            db.execute("""
                CREATE EXTENSION streamwin;
                CREATE TABLE t (ts timestamptz, source text);
                SELECT streamwin.create_stream('t', 'ts', source_column => 'source',
                                               idle_timeout => '1 h');
                SELECT streamwin.create_window('w', streamwin.tumble('1 min'), 'TABLE t');
                INSERT INTO t VALUES ('2024-01-01', 'a')""")
            db.execute("""SELECT streamwin.alter_stream('t', idle_timeout => '1.5 s');
                          INSERT INTO t VALUES ('2024-01-01', 'a');
                          SELECT streamwin.pause_window('w')""")
        run(server, "pg_dump", "-Fc", "-f", f"{server.dump}.idling", "idling")
        admin.execute("DROP DATABASE idling")
    time.sleep(1.5)
    run(server, "pg_restore", "-d", "target", f"{server.dump}.idling")
    started = time.monotonic()
    target.execute("SELECT streamwin.resume_window('w')")
    target.sync()
    state = target.value("SELECT state FROM streamwin.sources")
    assert state == "active" or time.monotonic() - started > 1.4


def test_pg_upgrade(server, monkeypatch):
    """STREAMWIN_UPGRADE_FROM can name an older bin folder, as scripts/private-install prints it."""
    bindir = os.environ.get("STREAMWIN_UPGRADE_FROM", os.path.dirname(shutil.which("postgres")))
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setenv("PATH", bindir, prepend=os.pathsep)
            old = stack.enter_context(Cluster())
            with old.connect() as db:
                db.execute("CREATE EXTENSION streamwin")
                begin(db)
            old.stop()
        new = stack.enter_context(Cluster())
        new.stop()
        subprocess.run([CLUSTER_SCRIPT, "upgrade", new.dir, old.dir, bindir], check=True)
        new.start()
        with new.connect() as db:
            assert end(db) == server.unbroken


def test_standby_serves_results_and_takes_over(server, cluster):
    with cluster.connect() as primary:
        begin(primary)
        with cluster.standby() as standby, standby.connect() as db:
            written = "SELECT w::text FROM tumbling_live w WHERE is_closed ORDER BY 1"
            assert db.rows(written) == primary.rows(written) != []
            for view in ("streams", "windows", "sources"):
                assert db.rows(f"TABLE streamwin.{view}")
            with pytest.raises(psycopg.Error, match="only on a primary"):
                db.sync()
            standby.promote()
            assert end(db) == server.unbroken


def test_logical_replication():
    """Both sides have windows of their own, and the publisher sends all its tables."""
    query = "SELECT count(*) AS n FROM t"
    closed = "SELECT window_start, n FROM {} WHERE is_closed"
    oracle = "SELECT date_trunc('minute', ts), count(*) FROM t GROUP BY 1"
    with Cluster({"wal_level": "logical"}) as server, server.connect() as publisher:
        publisher.execute("CREATE DATABASE subscriber")
        subscriber = server.connect(dbname="subscriber")

        def define(db, name):
            db.execute(f"""
                SELECT streamwin.create_stream('t', 'ts');
                SELECT streamwin.create_window('{name}', streamwin.tumble('1 min'), '{query}',
                                               allowed_lateness => '1 h',
                                               emit_when_stalled => NULL)""")

        publisher.execute("""CREATE EXTENSION streamwin;
                             CREATE TABLE t (id serial PRIMARY KEY, ts timestamptz)""")
        define(publisher, "theirs")
        run(server, "pg_dump", "-Fc", "--schema-only", "-f", server.dir / "schema", "postgres")
        run(server, "pg_restore", "-d", "subscriber", server.dir / "schema")
        define(subscriber, "ours")

        def add(first):
            publisher.execute(f"""INSERT INTO t (ts) SELECT to_timestamp(1700000000 + i)
                                  FROM generate_series({first}, {first} + 300) i""")

        add(0)
        publisher.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        publisher.execute("SELECT pg_create_logical_replication_slot('sub', 'pgoutput')")
        server.configure({"wal_retrieve_retry_interval": "20ms"})
        server.reload()
        subscriber.execute(f"""
            CREATE SUBSCRIPTION sub CONNECTION 'host={server.dir} dbname=postgres'
            PUBLICATION everything WITH (create_slot = false)""")
        ready = "SELECT bool_and(srsubstate IN ('r', 's')) FROM pg_subscription_rel"
        wait_until(lambda: subscriber.value(ready), "the first copy")

        add(300)
        add(100)  # replaces result rows
        heartbeat = "SELECT streamwin.advance_watermark('t', '2024-01-01')"
        publisher.execute(heartbeat)
        publisher.sync()
        total = "SELECT sum(n) FROM theirs"
        wait_until(lambda: subscriber.value(total) == 903, "the results")
        subscriber.execute(heartbeat)
        subscriber.sync()
        subscriber.assert_same(closed.format("theirs"), oracle)
        subscriber.assert_same(closed.format("ours"), oracle)
        assert subscriber.rows("SELECT window_name FROM streamwin.windows") == [("ours",)]
        subscriber.close()
