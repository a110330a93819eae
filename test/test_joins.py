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


# The types of the two keys, and the key of row n.
KEYS = [
    ("int", "bigint", "nullif(n % 900 - 20, 5)"),
    ("bigint", "smallint", "n % 900 - 450"),
    ("text", "varchar", "nullif(repeat('k', n % 30) || n % 31, 'k1')"),
    ("uuid", "uuid", "md5((n % 900)::text)::uuid"),
    ("numeric", "numeric", "round(n % 900, n % 3)"),
    ("date", "timestamp", "date '2025-01-01' + n % 900"),
]
JOINS = [
    "SELECT label, count(*) AS n, sum(value) AS total FROM slow JOIN fast USING (key) GROUP BY 1",
    """SELECT label, count(*) AS n, sum(value) AS total
       FROM slow LEFT JOIN (SELECT key, sum(value) AS value FROM fast GROUP BY 1) f USING (key)
       GROUP BY 1""",
    """SELECT label, count(*) AS n, max(value) AS total
       FROM fast JOIN slow ON fast.key = slow.key AND label > 0 WHERE value % 3 > 0 GROUP BY 1""",
]


@pytest.mark.parametrize(("slow_type", "fast_type", "key"), KEYS)
def test_groups_are_looked_up_as_the_join_would_match_them(db, slow_type, fast_type, key):
    db.execute(f"""
        CREATE TABLE slow (ts timestamptz, key {slow_type}, label int);
        CREATE TABLE fast (ts timestamptz, key {fast_type}, value int);
        SELECT streamwin.create_stream('slow', 'ts'), streamwin.create_stream('fast', 'ts')""")
    for n, query in enumerate(JOINS):
        db.execute(
            f"SELECT streamwin.create_window('w{n}', streamwin.hop('2 h', '1 h'), %s)", [query]
        )
    db.execute(f"""
        INSERT INTO slow SELECT '2025-01-01', {key}, n % 4 FROM generate_series(0, 1500, 5) n;
        INSERT INTO fast SELECT timestamptz '2025-01-01' + n % 2 * interval '1 h', {key}, n
        FROM generate_series(0, 9000) n WHERE n % 900 % 7 > 0;
        SELECT streamwin.advance_watermark('slow', 'infinity'),
               streamwin.advance_watermark('fast', 'infinity')""")
    db.sync()
    for n, query in enumerate(JOINS):
        assert db.assert_same(
            f"SELECT label, n, total FROM w{n} WHERE window_start = '2025-01-01'", query
        )
