"""What goes wrong around a window gives a clear message, and loses nothing."""

import psycopg
import pytest

from harness import Cluster, wait_until

STREAM = """
    CREATE TABLE events (ts timestamptz, key int);
    SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '0')"""
COUNTS = "SELECT key, count(*) FROM events GROUP BY key"


def create_window(db, name, options="", query=COUNTS):
    db.execute(
        f"SELECT streamwin.create_window('{name}', streamwin.tumble('1 min'), $${query}$${options})"
    )


def insert(db, minute):
    db.execute(f"""INSERT INTO events SELECT '2024-01-01'::timestamptz + '{minute} min', i % 3
                   FROM generate_series(1, 10) i""")


def status(db, name):
    query = "SELECT state, last_error FROM streamwin.windows WHERE window_name = %s"
    return db.rows(query, [name])[0]


def assert_complete(db, *names):
    db.execute("SELECT streamwin.advance_watermark('events', '2025-01-01')")
    db.sync()
    for name in names:
        assert status(db, name) == ("running", None)
        assert db.assert_same(
            f"SELECT window_start, key, count FROM {name}",
            "SELECT ts, key, count(*) FROM events GROUP BY 1, 2",
        )


@pytest.fixture
def two(db):
    """Windows that have written their first minute."""
    db.execute(STREAM)
    create_window(db, "troubled", ", allowed_lateness => '1 hour'")
    create_window(db, "healthy", ", allowed_lateness => '1 hour'")
    insert(db, 0)
    insert(db, 1)
    db.sync()
    return db


def test_failing_window_stops_no_other_and_resumes_by_itself(two):
    two.execute("ALTER TABLE troubled ADD CONSTRAINT early CHECK (window_end < '2024-01-01 0:02')")
    insert(two, 2)
    with pytest.raises(psycopg.Error, match=r'"troubled" has failed: .* constraint "early"'):
        two.sync()
    assert status(two, "troubled")[0] == "failed"

    insert(two, 3)
    wait_until(lambda: two.value("SELECT count(*) FROM healthy") == 9, "the other window")
    wait_until(lambda: two.value("SELECT max(restarts) FROM streamwin.windows") >= 3, "retries")
    assert two.value("SELECT max(backlog_rows) FROM streamwin.windows") == 20

    two.execute("ALTER TABLE troubled DROP CONSTRAINT early")
    wait_until(lambda: status(two, "troubled") == ("running", None), "the window to resume")
    assert_complete(two, "troubled", "healthy")


@pytest.mark.parametrize("lock", ["LOCK troubled IN SHARE MODE", "SELECT FROM troubled FOR UPDATE"])
def test_locked_result_table(two, lock):
    with two.another() as holder, holder.transaction():
        holder.execute(lock)
        insert(two, 0)
        insert(two, 2)
        wait_until(lambda: status(two, "troubled")[0] == "blocked", "the window to say so")
        assert "has locked a table or a row" in status(two, "troubled")[1]
        wait_until(lambda: two.value("SELECT count(*) FROM healthy") == 6, "the other window")
        if lock.startswith("LOCK"):
            assert two.value("SELECT min(blocked_on) FROM streamwin.workers") == "troubled"
            with pytest.raises(psycopg.Error, match='waiting for a lock on "troubled"'):
                two.execute("SELECT streamwin.sync('300 ms')")
    assert_complete(two, "troubled", "healthy")


def test_extension_created_again_under_an_idle_worker(two):
    for minute in range(2, 10):
        insert(two, minute)
    two.sync()
    two.execute(f"""DROP EXTENSION streamwin CASCADE; DROP SCHEMA public CASCADE;
                    CREATE SCHEMA public; CREATE EXTENSION streamwin; {STREAM}""")
    create_window(two, "again")
    two.sync()
    insert(two, 0)
    assert_complete(two, "again")


def test_damaged_checkpoint(cluster):
    with cluster.connect() as db:
        db.execute(STREAM)
        create_window(db, "troubled")
        create_window(db, "healthy")
        insert(db, 0)
        insert(db, 1)
        db.sync()
        wait_until(lambda: db.value("SELECT count(*) FROM streamwin.log_commit") == 0, "trimming")
        db.execute("""
            UPDATE streamwin.blob_chunk SET data = set_byte(data, 50, get_byte(data, 50) # 1)
            FROM streamwin.window_progress JOIN streamwin.window_def ON id = window_id
            WHERE blob = checkpoint AND result = 'troubled'::regclass""")
        cluster.terminate_worker()
        insert(db, 2)
        with pytest.raises(psycopg.Error, match='checkpoint of window "troubled" is damaged'):
            db.sync()
        assert db.value("SELECT count(*) FROM healthy") == 6

        db.execute("SELECT streamwin.drop_window('troubled', drop_tables => true)")
        create_window(db, "troubled")
        assert_complete(db, "troubled", "healthy")


def test_no_worker_slot():
    """The only slot is the launcher's."""
    settings = {"max_worker_processes": 1, "max_logical_replication_workers": 0}
    with Cluster(settings) as cluster:
        with cluster.connect() as db:
            db.execute(f"CREATE EXTENSION streamwin; {STREAM}")
            create_window(db, "counts")
            insert(db, 0)
            with pytest.raises(psycopg.Error, match="max_worker_processes may be too low"):
                db.execute("SELECT streamwin.sync('200 ms')")
            assert db.rows("SELECT DISTINCT state FROM streamwin.workers") == [("waiting",)]
        wait_until(lambda: "out of background worker slots" in cluster.log(), "the warning")

        cluster.configure({"max_worker_processes": 2})
        cluster.restart()
        with cluster.connect() as db:
            assert_complete(db, "counts")


def test_shutdown_does_not_wait_for_a_backfill(cluster):
    """The backfill could not finish within the time that pg_ctl waits."""
    with cluster.connect() as db:
        db.execute(f"""{STREAM};
            CREATE FUNCTION slowly(key int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
                IF current_setting('test.slow', true) IS NULL THEN PERFORM pg_sleep(1); END IF;
                RETURN key;
            END$$""")
        for minute in range(30):
            insert(db, minute)
        create_window(
            db, "counts", query="SELECT slowly(key) AS key, count(*) FROM events GROUP BY 1"
        )
        wait_until(
            lambda: (
                ("backfilling window counts",) in db.rows("SELECT activity FROM streamwin.workers")
            ),
            "the backfill",
        )
    cluster.configure({"test.slow": "off"})
    cluster.restart()
    with cluster.connect() as db:
        assert_complete(db, "counts")


def test_200_windows_in_20_databases(cluster):
    running = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'streamwin worker'"
    names = [f"counts_{i}" for i in range(10)]
    with cluster.connect() as admin:
        admin.execute("CREATE DATABASE d0")
        with admin.another(dbname="d0") as db:
            db.execute(f"CREATE EXTENSION streamwin; {STREAM}")
            for name in names:
                create_window(db, name)
        for i in range(1, 20):
            admin.execute(f"CREATE DATABASE d{i} TEMPLATE d0 STRATEGY file_copy")
        databases = [admin.another(dbname=f"d{i}") for i in range(20)]

        def count_workers():
            # One scan can see both a worker that leaves and the one that replaces it.
            return min(admin.value(running), admin.value(running))

        counts = set()
        for minute in range(3):
            for db in databases:
                insert(db, minute)
                counts.add(count_workers())
        for db in databases:
            wait_until(lambda db=db: db.value("SELECT count(*) FROM counts_9") >= 6, "its turn")
            counts.add(count_workers())
        assert 1 < max(counts) <= 4

        cluster.configure({"streamwin.max_workers": 1})
        cluster.reload()
        wait_until(lambda: admin.value(running) == 1, "workers to leave")
        for turn, db in enumerate(databases):
            with db:
                assert_complete(db, *names)
                # Workers that were already starting at the reload get one turn.
                assert count_workers() <= (1 if turn >= 10 else 4)
