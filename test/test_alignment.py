"""max_drift keeps a source that is far ahead out of memory, and changes no result.

STREAMWIN_ALIGNMENT_ROWS sets the size of the run.
"""

import os

ROWS = int(os.environ.get("STREAMWIN_ALIGNMENT_ROWS", "200000"))
TRANSACTIONS = max(ROWS // 20000, 100)
SPAN_SECONDS = 100_000

# name: (how far ahead source 1 is, max_drift)
STREAMS = {"level": ("0", None), "aligned": ("1 day", "30 minutes"), "skewed": ("1 day", None)}
SPECS = {"tumble": "tumble('1 minute')", "session": "session('5 seconds')"}


def create(db, stream, drift):
    db.execute(f"CREATE UNLOGGED TABLE {stream} (ts timestamptz, source int, key int, value int)")
    db.execute(
        """SELECT streamwin.create_stream(%s, 'ts', source_column => 'source', sources => '{0,1}',
                                          max_drift => %s)""",
        [stream, drift],
    )
    for kind, spec in SPECS.items():
        # HAVING keeps the result table small; every group is in the state all the same.
        db.execute(f"""
            SELECT streamwin.create_window('{stream}_{kind}', streamwin.{spec},
              'SELECT key, count(*), sum(value) FROM {stream} GROUP BY key HAVING key < 50',
              emit_when_stalled => NULL)""")


def insert(db, stream, skew, first, last):
    db.execute(f"""
        INSERT INTO {stream}
        SELECT timestamptz '2024-01-01' + i * interval '{SPAN_SECONDS / ROWS} s'
                 + i % 2 * interval '{skew}',
               i % 2, abs(hashint4(i) % 1000), i
        FROM generate_series({first}, {last}) i""")


def test_a_source_a_day_ahead(db, report):
    for stream, (_, drift) in STREAMS.items():
        create(db, stream, drift)

    memory, disk = {}, {}
    step = ROWS // TRANSACTIONS
    for first in range(0, ROWS, step):
        for stream, (skew, _) in STREAMS.items():
            insert(db, stream, skew, first, first + step - 1)
        db.sync()
        for name, state, spill in db.rows(
            "SELECT window_name, state_bytes, spill_bytes FROM streamwin.windows"
        ):
            memory[name] = max(memory.get(name, 0), state)
            disk[name] = max(disk.get(name, 0), spill)

    assert db.rows("""SELECT source, state FROM streamwin.sources
                      WHERE window_name = 'aligned_tumble' ORDER BY 1""") == [
        ("0", "active"),
        ("1", "ahead"),
    ]
    for kind in SPECS:
        db.assert_same(f"TABLE aligned_{kind}_live", f"TABLE skewed_{kind}_live")
    for stream in STREAMS:
        db.execute(f"SELECT streamwin.advance_watermark('{stream}', '2025-01-01')")
    db.sync()

    db.assert_same(
        "SELECT window_start, key, count, sum FROM aligned_tumble",
        """SELECT date_trunc('minute', ts), key, count(*), sum(value)
           FROM aligned WHERE key < 50 GROUP BY 1, 2""",
    )
    for kind in SPECS:
        results = db.assert_same(f"TABLE aligned_{kind}", f"TABLE skewed_{kind}")
        level, aligned, skewed = (memory[f"{stream}_{kind}"] for stream in STREAMS)
        report(
            f"{kind}, {ROWS} rows, {results} equal results; peak state_bytes: {level} without "
            f"skew, {aligned} with max_drift ({disk[f'aligned_{kind}']} on disk), {skewed} without"
        )
        assert results > 0
        assert aligned <= 2 * level < skewed
