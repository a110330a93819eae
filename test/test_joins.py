"""A fast stream joined to a slow one."""

import pytest

ROWS = 400_000
SUMMED = {"buffered": "value + weight", "kernel and buffer": "value"}


@pytest.mark.parametrize("strategy", SUMMED)
def test_alignment_keeps_the_fast_side_out_of_memory(db, report, strategy):
    db.execute("""
        CREATE TABLE slow (ts timestamptz, key int, label int, weight int);
        SELECT streamwin.create_stream('slow', 'ts');
        INSERT INTO slow VALUES ('2024-12-31', 0, 0, 0)""")
    for stream, drift in (("aligned", "'1 minute'"), ("free", "NULL")):
        db.execute(f"""
            CREATE TABLE {stream} (ts timestamptz, key int, value bigint);
            SELECT streamwin.create_stream('{stream}', 'ts', max_drift => {drift});
            SELECT streamwin.create_window('{stream}_join', streamwin.tumble('1 minute'),
                'SELECT label, count(*), sum({SUMMED[strategy]})
                 FROM slow JOIN {stream} USING (key) GROUP BY 1', emit_when_stalled => NULL)""")
        explained = db.value(f"SELECT streamwin.explain('{stream}_join')")
        assert explained.startswith(f"Strategy: {strategy},")
        for first in range(0, ROWS, ROWS // 10):
            db.execute(f"""
                INSERT INTO {stream}
                SELECT timestamptz '2025-01-01' + n * interval '10 ms', n % 5000, n
                FROM generate_series({first}, {first + ROWS // 10 - 1}) n""")
    db.sync()

    (aligned, on_disk), (free, _) = db.rows(
        "SELECT state_bytes, spill_bytes FROM streamwin.windows ORDER BY window_name"
    )
    report(f"{strategy} join: {aligned} bytes in memory and {on_disk} on disk, {free} unaligned")
    assert aligned < free / 10
    assert on_disk > free / 2

    db.execute("""
        INSERT INTO slow
        SELECT timestamptz '2025-01-01' + n * interval '1 s', n * 13 % 5000, n % 4, n
        FROM generate_series(0, 3999) n;
        SELECT streamwin.advance_watermark(name::regclass, '2025-01-02')
        FROM unnest(ARRAY['slow', 'aligned', 'free']) name""")
    db.sync()
    expected = f"""SELECT date_trunc('minute', s.ts), label, count(*), sum({SUMMED[strategy]})
                   FROM slow s JOIN free f
                     ON f.key = s.key AND date_trunc('minute', f.ts) = date_trunc('minute', s.ts)
                   GROUP BY 1, 2"""
    for stream in ("aligned", "free"):
        assert db.assert_same(
            f"SELECT window_start, label, count, sum FROM {stream}_join", expected
        )
