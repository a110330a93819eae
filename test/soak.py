"""A light, steady load on every kind of window, under which nothing may grow.

Too long for CI: make check-pytest ARGS=test/soak.py. STREAMWIN_SOAK_MINUTES sets its length.
"""

import os
import statistics
import time

from harness import Cluster, private_memory

MINUTES = float(os.environ.get("STREAMWIN_SOAK_MINUTES", "20"))
COMMITS_PER_SECOND = 10
SAMPLE_EVERY = 5 * COMMITS_PER_SECOND

TOTALS = "SELECT key, count(*), sum(amount) FROM events GROUP BY key"
MEDIAN = "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) FROM events"
WINDOWS = {
    "tumbling": ("tumble('2 s')", TOTALS, ", allowed_lateness => '4 s'"),
    "hopping": ("hop('10 s', '5 s')", TOTALS, ", parallelism => 2"),
    "cumulating": ("cumulate('10 s', '5 s')", TOTALS, ", emit_every => '2 s'"),
    "buffered": ("tumble('5 s')", MEDIAN, ""),
    "sessions": ("session('1 s')", TOTALS, ""),
    "counted": ("count_window(20, ttl => '5 s')", TOTALS, ""),
    "cascaded": ("tumble('10 s')", "SELECT sum(percentile_cont) FROM buffered", ""),
}

# Keys keep changing, and one row in a hundred is late.
INSERT = """
    INSERT INTO events
    SELECT now() - random() * CASE WHEN random() < 0.01 THEN interval '15 s' ELSE '1 s' END,
           'key ' || (extract(epoch FROM now()) + random() * 30)::bigint, random() * 100
    FROM generate_series(1, %s)"""

SIZES = """
    SELECT (SELECT sum(state_bytes + spill_bytes) FROM streamwin.windows) AS state,
           pg_total_relation_size('streamwin.log_commit') AS log_commit,
           pg_total_relation_size('streamwin.blob_chunk') AS blob_chunk,
           pg_total_relation_size('streamwin.window_progress') AS window_progress,
           pg_total_relation_size('events') AS events,
           sum(pg_total_relation_size(result) + pg_total_relation_size(late)) AS results
    FROM streamwin.window_def"""


def sample(cluster, db):
    cursor = db.execute(SIZES)
    sizes = dict(
        zip((column.name for column in cursor.description), cursor.fetchone(), strict=True)
    )
    sizes["workers"] = sum(private_memory(pid) for pid in cluster.worker_pids())
    sizes["writer"] = private_memory(db.info.backend_pid)
    return {name: int(size) // 1024 for name, size in sizes.items()}


def test_nothing_grows(report):
    with Cluster() as cluster, cluster.connect() as db:
        db.execute("""
            CREATE EXTENSION streamwin;
            CREATE TABLE events (ts timestamptz, key text, amount numeric(8, 2));
            SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '1 s',
                                           keep_rows => '20 s')""")
        for name, (spec, query, options) in WINDOWS.items():
            db.execute(f"""SELECT streamwin.create_window('{name}', streamwin.{spec}, $${query}$$,
                                                          keep_results => '20 s'{options})""")
        db.sync()
        workers = cluster.worker_pids()

        samples = []
        start = time.monotonic()
        for commit in range(int(MINUTES * 60 * COMMITS_PER_SECOND)):
            time.sleep(max(0, start + commit / COMMITS_PER_SECOND - time.monotonic()))
            db.execute(INSERT, [500 if commit % 10 == 0 else 10])
            if commit % SAMPLE_EVERY == 0:
                db.execute("SELECT count(*) FROM sessions_live")
                samples.append(sample(cluster, db))
        db.sync()
        assert cluster.worker_pids() == workers
        assert db.value("SELECT sum(restarts) FROM streamwin.windows") == 0

    size = len(samples) // 4
    quarters = {
        name: [statistics.median_low(s[name] for s in samples[i * size :][:size]) for i in range(4)]
        for name in samples[0]
    }
    for name, medians in quarters.items():
        report(f"{name}: median kB in each quarter of the run: {medians}")
    # The first quarter is for filling up.
    assert [name for name, kb in quarters.items() if kb[3] > 1.25 * kb[1] + 256] == []
