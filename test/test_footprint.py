"""What streamwin asks of a server: one setting, a bounded log, and nothing while idle."""

import pathlib
import time

import psycopg
import pytest

from harness import Cluster, wait_until

CREATE = """
    CREATE TABLE s (ts timestamptz, k int, payload text);
    SELECT streamwin.create_stream('s', 'ts');
    SELECT streamwin.create_window('w', streamwin.tumble('1 minute'),
                                   'SELECT k, count(*) FROM s GROUP BY k',
                                   emit_when_stalled => NULL)"""


def test_without_preloading_a_call_gives_the_hint():
    with Cluster({"shared_preload_libraries": ""}) as cluster, cluster.connect() as db:
        db.execute("CREATE EXTENSION streamwin; CREATE TABLE s (ts timestamptz)")
        for call in (
            "create_stream('s', 'ts')",
            "create_window('w', streamwin.tumble('1 s'), 'SELECT count(*) FROM s')",
            "advance_watermark('s', now())",
            "lateness('s')",
            "sync()",
        ):
            with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as raised:
                db.execute(f"SELECT streamwin.{call}")
            assert "shared_preload_libraries" in raised.value.diag.message_hint


def log_is_trimmed(db):
    return db.value("SELECT NOT EXISTS (TABLE streamwin.log_commit)")


def test_log_stays_bounded(db):
    """Each round logs as much as the first, in small and large transactions."""
    db.execute(CREATE)
    sizes = []
    for hour in range(5):
        db.execute(f"""
            DO $$ BEGIN
              FOR i IN 0..2999 LOOP
                INSERT INTO s SELECT to_timestamp({hour} * 3600 + i), k, repeat('x', 400)
                FROM generate_series(1, CASE WHEN i % 300 = 0 THEN 1000 ELSE 1 END) k;
                COMMIT;
              END LOOP;
            END $$""")
        wait_until(lambda: log_is_trimmed(db), "the log to be trimmed")
        sizes.append(
            db.value("""SELECT pg_total_relation_size('streamwin.log_commit')
                             + pg_total_relation_size('streamwin.blob_chunk')""")
        )
    assert db.value("SELECT sum(count) FROM w_live") == db.value("SELECT count(*) FROM s")
    assert sizes[-1] < 3 * sizes[0], sizes


def cpu_ticks(pid):
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def test_idle_worker_does_nothing(db):
    db.execute(CREATE)
    db.execute("INSERT INTO s VALUES ('2024-01-01', 1)")
    db.sync()
    wait_until(lambda: log_is_trimmed(db), "the log to be trimmed")

    def activity():
        return db.rows("""SELECT pid, state, backend_xmin, backend_xid, xact_start, state_change,
                                 (SELECT count(*) FROM pg_locks l WHERE l.pid = a.pid)
                          FROM pg_stat_activity a
                          WHERE backend_type = 'streamwin worker'
                            AND datname = current_database()""")

    def sleeps_for_a_second():
        [before] = activity()
        ticks = cpu_ticks(before[0])
        time.sleep(1)
        return activity() == [before] and cpu_ticks(before[0]) == ticks and before

    _, state, xmin, xid, xact_start, _, locks = wait_until(sleeps_for_a_second, "a quiet second")
    assert (state, xmin, xid, xact_start, locks) == ("idle", None, None, None, 0)
