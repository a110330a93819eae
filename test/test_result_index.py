"""The indexes of a result table are sound, however its rows came to be there."""

from harness import wait_until

SETUP = """
    CREATE EXTENSION amcheck;
    CREATE TABLE s (ts timestamptz, k int, v int);
    SELECT streamwin.create_stream('s', 'ts', out_of_orderness => '0 s');
    SELECT streamwin.create_window('w', streamwin.hop('2 min', '1 min'),
        'SELECT k, count(*) AS n, nullif(max(v), 0) AS hi FROM s GROUP BY k',
        allowed_lateness => '1 day', parallelism => 2);
    CREATE INDEX ON w (window_end DESC);
    CREATE INDEX ON w (hi NULLS FIRST, is_closed) WITH (fillfactor = 10);
    CREATE INDEX ON w (n) INCLUDE (k);
    CREATE UNIQUE INDEX ON w (window_start, k)"""
EXPECTED = """
    SELECT date_trunc('minute', ts) - back * interval '1 min', k, count(*), nullif(max(v), 0)
    FROM s, generate_series(0, 1) back GROUP BY 1, 2"""


def insert(db, minute, keys):
    db.execute(f"""
        INSERT INTO s SELECT timestamptz '2025-01-01' + interval '{minute} min', k, k / 700
        FROM generate_series(1, {keys}) k""")


def check(db):
    indexes = db.rows("""SELECT bt_index_check(indexrelid, heapallindexed => true)
                         FROM pg_index WHERE indrelid = 'w'::regclass""")
    assert len(indexes) == 5
    db.execute("SET enable_seqscan = off")
    db.assert_same(
        "SELECT window_start, k, n, hi FROM w WHERE window_start > '2000-01-01'", EXPECTED
    )


def test_through_rewrites_vacuum_a_crash_and_replication(cluster):
    with cluster.connect() as db:
        db.execute(SETUP)
    with cluster.standby() as standby:
        with cluster.connect() as db:
            for minute, keys in enumerate([1, 3, 4, 5, 159, 161, 3000, 9, 20000, 700]):
                insert(db, minute, keys)
            db.execute("SELECT streamwin.advance_watermark('s', '2025-01-01 1:00')")

            # New rows fill the holes that vacuum leaves, between the entries of older ones.
            for minute, keys in [(8, 5000), (6, 4000), (2, 2000), (8, 300)]:
                db.sync()
                db.execute("VACUUM w")
                insert(db, minute, keys)
            db.sync()
            check(db)
            db.execute("CREATE TABLE flushed ()")
            written = db.value("SELECT pg_current_wal_lsn()")

        with standby.connect() as db:
            wait_until(
                lambda: db.value("SELECT pg_last_wal_replay_lsn() >= %s", [written]), "replay"
            )
            check(db)

    cluster.restart("immediate")
    with cluster.connect() as db:
        db.sync()
        check(db)
        db.execute("""SELECT bt_index_parent_check(indexrelid, rootdescend => true,
                                                   heapallindexed => true)
                      FROM pg_index WHERE indrelid = 'w'::regclass""")
