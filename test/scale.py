"""Ten million keys in one window, with and without a bound on memory.

Too long for CI: make check-pytest ARGS=test/scale.py.
"""

import os
import pathlib
import time

from harness import Cluster

MB = 1024 * 1024
QUERY = "SELECT key, count(*), sum(value) FROM events GROUP BY key"


def cpu_seconds(pid):
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def run(keys, bound, report):
    """Returns the worker's CPU seconds, which depend less on the machine's load than wall time."""
    settings = {"streamwin.max_state_memory": f"{bound}B", "max_wal_size": "8GB"}
    with Cluster(settings) as cluster, cluster.connect() as db:
        db.execute(f"""
            CREATE EXTENSION streamwin;
            CREATE FOREIGN TABLE events (ts timestamptz, key bigint, value int) SERVER streamwin;
            SELECT streamwin.create_stream('events', 'ts');
            SELECT streamwin.create_window('totals', streamwin.tumble('1 hour'), $${QUERY}$$,
                                           emit_when_stalled => NULL);
            SELECT streamwin.pause_window('totals')""")
        # Each key comes twice, far apart and in another order.
        for stride in (1, 7919):
            db.execute(f"""
                INSERT INTO events SELECT '2024-01-01', key, key % 100
                FROM (SELECT generate_series(1::bigint, {keys}) * {stride} % {keys}) s (key)""")

        def timed(call):
            start = time.monotonic()
            db.execute(f"SELECT streamwin.{call}")
            db.execute("SELECT streamwin.sync(NULL)")
            return time.monotonic() - start

        consuming = timed("resume_window('totals')")
        [(state, spill)] = db.rows("SELECT state_bytes, spill_bytes FROM streamwin.windows")
        firing = timed("advance_watermark('events', '2025-01-01')")
        report(
            f"{keys:,} keys, bound {bound // MB} MB: {consuming:.2f} s to consume,"
            f" {firing:.2f} s to fire, {state / MB:.1f} MB in memory, {spill / MB:.1f} MB on disk"
        )
        assert state <= bound
        assert db.rows("""SELECT count(*), count(DISTINCT key), max(key) - min(key) + 1,
                                 bool_and(count = 2 AND sum = key % 100 * 2)
                          FROM totals""") == [(keys, keys, keys, True)]
        [worker] = cluster.worker_pids()
        seconds = cpu_seconds(worker)
        report(f"{seconds:.2f} s of the worker's CPU time")
        return seconds


def test_ten_million_keys(report):
    tenth = run(1_000_000, 64 * MB, report)
    bounded = run(10_000_000, 64 * MB, report)
    unbounded = run(10_000_000, 4096 * MB, report)
    report(f"{unbounded / bounded:.2f} of the unbounded speed")
    report(f"ten times the rows take {bounded / tenth:.1f} times as long")
    assert unbounded / bounded >= 1 / 5
