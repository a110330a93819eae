"""Bounds on shared, private and temporary memory."""

import os
import subprocess

import pytest

from harness import CLUSTER_SCRIPT, Cluster, private_memory, wait_until

MB = 1024 * 1024
BOUND = MB
STREAM = """
    CREATE TABLE events (ts timestamptz, key int, tag text, value numeric);
    SELECT streamwin.create_stream('events', 'ts')"""

# Each key's rows come together, within one second.
LOAD = """
    INSERT INTO events
    SELECT '2024-01-01'::timestamptz + i %% 4 * interval '1 ms', i / 4, md5(i::text), i / 8.0
    FROM (SELECT generate_series(0, %s - 1) AS i) s"""
CLOSE = "SELECT streamwin.advance_watermark('events', '2025-01-01')"
KEYS = "SELECT key, count(*), sum(value) FROM events GROUP BY key"

# name: (spec, how many windows hold each row)
KINDS = {
    "tumble": ("tumble('1 min')", 1),
    "hop": ("hop('2 min', '1 min')", 2),
    "cumulate": ("cumulate('2 min', '1 min')", 2),
    "session": ("session('1 min')", 1),
    "count": ("count_window(5, ttl => '1 day')", 1),
    "global": ("global(ttl => '1 day')", 1),
}
ACCUMULATORS = {
    "kernel": "count(*) AS a, sum(value) AS b",
    "partial": "max(tag) AS a, bit_or(length(tag)) AS b",
    "distinct": "count(DISTINCT tag) AS a, min(value) AS b",
    "buffer": "percentile_disc(0.5) WITHIN GROUP (ORDER BY tag) AS a, count(*) AS b",
}


def by_key(aggregates):
    return f"SELECT key, {aggregates} FROM events GROUP BY key"


def create_window(db, name, query, spec="tumble('1 min')"):
    db.execute(f"SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$$)")


def total(db, column):
    return db.value(f"SELECT sum({column}) FROM streamwin.windows")


def set_up(db):
    db.execute(f"CREATE EXTENSION IF NOT EXISTS streamwin; {STREAM}")
    create_window(db, "totals", KEYS)


def assert_totals(db):
    db.execute(CLOSE)
    db.sync()
    assert db.assert_same("SELECT key, count, sum FROM totals", KEYS) > 0


def temporary_files(cluster):
    return list((cluster.dir / "data/base/pgsql_tmp").glob("*"))


@pytest.fixture(scope="module")
def bounded():
    with Cluster({"streamwin.max_state_memory": f"{BOUND}B"}) as cluster:
        yield cluster


@pytest.mark.parametrize("kind", KINDS)
def test_state_past_the_bound_goes_to_disk(bounded, kind):
    spec, copies = KINDS[kind]
    with bounded.connect() as db:
        db.execute(f"CREATE EXTENSION streamwin; {STREAM}")
        for name, aggregates in ACCUMULATORS.items():
            create_window(db, f"w_{name}", by_key(aggregates), spec)

        def check(suffix):
            for name, aggregates in ACCUMULATORS.items():
                db.assert_same(
                    f"SELECT key, a, b FROM w_{name}{suffix}",
                    f"SELECT q.* FROM ({by_key(aggregates)}) q, generate_series(1, {copies})",
                )

        try:
            db.execute(LOAD, [60_000])
            db.sync()
            assert 0 < total(db, "state_bytes") <= BOUND
            assert db.value("SELECT min(spill_bytes) FROM streamwin.windows") > 0
            check("_live")
            db.execute(CLOSE)
            db.sync()
            check("")
        finally:
            db.execute("DROP EXTENSION streamwin CASCADE; DROP SCHEMA public CASCADE")
            db.execute("CREATE SCHEMA public")
    wait_until(lambda: not temporary_files(bounded), "the files to be removed")


def test_lowering_the_bound_moves_state_to_disk(cluster):
    with cluster.connect() as db:
        set_up(db)
        db.execute(LOAD, [100_000])
        db.sync()
        assert total(db, "state_bytes") > BOUND
        cluster.configure({"streamwin.max_state_memory": f"{BOUND}B"})
        cluster.reload()
        wait_until(lambda: total(db, "state_bytes") <= BOUND, "the state to move")
        assert_totals(db)


def start_with_small_filesystem(cluster, folder, size):
    """Starts the server in a mount namespace of its own, which ends with it."""
    mount = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o "size=$1" none "$2" && shift 2 && exec "$@"',
    ]
    mount += ["sh", size, folder]
    if subprocess.run([*mount, "true"], capture_output=True).returncode != 0:
        pytest.skip("mounting a filesystem is not permitted")
    cluster.stop()
    subprocess.run([*mount, CLUSTER_SCRIPT, "ctl", cluster.dir, "start"], check=True)


@pytest.mark.parametrize("megabytes", [4, 16])
def test_shared_memory_runs_out(cluster, megabytes):
    """The smaller size leaves no room for any state."""
    cluster.configure({"maintenance_work_mem": "1MB"})
    start_with_small_filesystem(cluster, "/dev/shm", f"{megabytes}m")
    with cluster.connect() as db:
        set_up(db)
        db.execute(LOAD, [400_000])
        db.sync()
        assert total(db, "state_bytes") <= megabytes * MB / 2
        assert total(db, "spill_bytes") > 0
        assert db.value("SELECT sum(count) FROM totals_live") == 400_000

        # A parallel query needs shared memory too.
        db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
        assert db.value("SELECT count(*) FROM events") == 400_000
        db.execute("RESET ALL")
        assert_totals(db)
    assert "ERROR" not in cluster.log()


@pytest.mark.parametrize("cause", ["No space left on device", "temp_file_limit"])
def test_no_room_for_temporary_files(cluster, cause):
    cluster.configure({"streamwin.max_state_memory": f"{BOUND}B"})
    if cause == "temp_file_limit":
        cluster.configure({"temp_file_limit": "2MB"})
        cluster.restart()
    else:
        folder = cluster.dir / "data/base/pgsql_tmp"
        folder.mkdir()
        start_with_small_filesystem(cluster, folder, "2m")

    with cluster.connect() as db:
        set_up(db)
        db.execute(LOAD, [400_000])
        with pytest.raises(Exception, match=f'window "totals" has failed: .*{cause}'):
            db.sync()
        assert not temporary_files(cluster)
        cluster.configure({"streamwin.max_state_memory": "64MB"})
        cluster.reload()
        wait_until(lambda: total(db, "backlog_rows") == 0, "the window to resume")
        db.execute("SET work_mem = '256MB'")
        assert_totals(db)


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer keeps freed memory")
def test_private_memory_does_not_grow_with_a_transaction(cluster):
    """The second transaction has 100 MB of rows, all of which one window keeps."""
    cluster.configure({"streamwin.max_state_memory": f"{BOUND}B", "jit": "off"})
    cluster.restart()
    insert = """INSERT INTO events SELECT '2024-01-01', i %% 10, repeat('x', 500), i
                FROM (SELECT generate_series(1, %s) AS i) s"""
    with cluster.connect() as db:
        set_up(db)
        create_window(db, "kept", by_key("mode() WITHIN GROUP (ORDER BY tag)"))
        db.execute(insert, [2000])
        db.sync()
        [worker] = cluster.worker_pids()
        peaks = {pid: private_memory(pid) for pid in (worker, db.info.backend_pid)}
        before = dict(peaks)

        def measure():
            for pid, peak in peaks.items():
                peaks[pid] = max(peak, private_memory(pid))
            return total(db, "backlog_rows") == 0

        with db.transaction():
            db.execute(insert, [200_000])
            measure()
        wait_until(measure, "the worker")
        assert total(db, "spill_bytes") > 100_000_000
        assert max(peaks[pid] - before[pid] for pid in peaks) < 16 * MB
