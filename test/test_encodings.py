"""Values come out of the log, the hash tables and the kernels as they went in."""

import itertools

import pytest

ROWS = 18000
LEAST, GREATEST = "(-9223372036854775808)::bigint", "9223372036854775807"

# Each is chosen for an encoding, a width or a way of being looked up.
COLUMNS = {
    "constant": "7",
    "all null": "NULL::int",
    "dense": "i * 7 % 500",
    "dense, moving on": "i / 3 + i % 50",
    "dense, then far away": "CASE WHEN i < 6000 THEN i % 100 ELSE i % 100 * 4294967296 END",
    "dense, then null": "CASE WHEN i < 6000 OR i % 2 = 0 THEN i % 100 END",
    "around zero": "(i % 200 - 100)::smallint",
    "around 2^32": "4294967296 + i % 200 - 100",
    "multiples": "i % 300 * 1000003::bigint - 5",
    "multiples of a large power of two": "(i % 3 - 1)::bigint << 62",
    "multiples, but for one": "i * 1000 + (i = 900)::int",
    "every width": "hashint8extended(i, 0) >> (i / 130 % 64)",
    "extremes": f"(ARRAY[{LEAST}, {GREATEST}, 0, -1])[i % 4 + 1]",
    "near a carry": "CASE WHEN i < 4 THEN (1::bigint << 62) - 9 ELSE 1::bigint << 48 END",
    "floats": "(ARRAY['NaN', 'Infinity', 1e-310, i / 8.0]::float8[])[i % 4 + 1]",
    "eighths": "(i % 999 / 8.0)::float8",
    "times": "timestamptz '2025-01-01' + i % 77 * interval '1 ms'",
    "decimals": "((i % 1999 - 999) * 10.01)::numeric(12, 2)",
    "decimals with zeros": "(i % 5 * 10000.0 ^ (i % 3))::numeric(20, 6)",
    "decimals with nulls": "nullif(i % 11, 3) / 4::numeric(3, 1)",
    "decimals of several scales": "round(i / 7.0, i % 10)",
    "long decimals": "9999999999999990 + i % 20::numeric",
    "decimals, then NaN": "CASE WHEN i = 8000 THEN 'NaN' ELSE i % 40 * 0.5 END",
    "repeated text": "repeat('x', i % 40) || i % 9",
    "repeated text with nulls": "nullif(repeat('x', i % 40), 'xx')",
    "long repeated text": "repeat(md5((i % 5)::text), 20)",
    "unique text": "md5(i::text)",
    "unique, then repeated text": "md5(least(i % 1000, 400)::text)",
    "uuids": "md5((i % 90)::text)::uuid",
    "enums": "(enum_range(NULL::mood))[i % 2 + 1]",
}
INTEGERS = list(COLUMNS)[:14]
DECIMALS = [name for name in COLUMNS if "decimals" in name]


def check(db, column, *queries):
    """Loads the column as v, in transactions of many sizes, and compares with plain SQL."""
    db.execute(f"""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE VIEW source AS
            SELECT timestamptz '2025-01-01' + i * interval '1 ms' AS ts, i, {COLUMNS[column]} AS v
            FROM generate_series(0, {ROWS - 1}) i;
        CREATE TABLE s AS TABLE source WITH NO DATA;
        SELECT streamwin.create_stream('s', 'ts')""")
    for n, query in enumerate(queries):
        db.execute(
            f"SELECT streamwin.create_window('w{n}', streamwin.hop('2 h', '1 h'), %s)", [query]
        )
    cuts = [0, 1, 3, 10, 18, 27, 43, 60, 125, 1149, 2174, 7000, ROWS]
    for first, end in itertools.pairwise(cuts):
        db.execute(f"INSERT INTO s SELECT * FROM source WHERE i >= {first} AND i < {end}")
        if end == 2174:
            db.sync()
            db.end_worker()
    db.execute("SELECT streamwin.advance_watermark('s', 'infinity')")
    db.sync()
    for n, query in enumerate(queries):
        names = ", ".join(f'"{c.name}"' for c in db.execute(query).description)
        assert db.assert_same(
            f"SELECT ROW({names})::text FROM w{n} WHERE window_start = '2025-01-01'",
            f"SELECT ROW({names})::text FROM ({query}) q",
        )
    assert db.value("SELECT sum(rows_late) FROM streamwin.windows") == 0


@pytest.mark.parametrize("column", COLUMNS)
def test_values_survive(db, column):
    queries = [
        "SELECT i, v FROM s",
        "SELECT v, count(*) AS n, sum(i) AS total FROM s GROUP BY v",
        "SELECT v, count(*) AS n, max(i) AS hi FROM s WHERE i > 20 AND i <> 3000 GROUP BY v",
        "SELECT i % 3 AS k, count(DISTINCT v) AS n, count(v) AS m FROM s GROUP BY 1",
    ]
    if column == "decimals of several scales":
        # Equal keys can be written differently, and any of them may be shown.
        queries = [queries[0], queries[3]]
    if column in INTEGERS + DECIMALS:
        queries += [
            "SELECT i % 4 AS k, count(*), sum(v), min(v), max(v), avg(v) FROM s GROUP BY 1",
            "SELECT i / 2 AS k, sum(v), min(v) FROM s GROUP BY 1",
            "SELECT count(*) FILTER (WHERE v < 7) AS low, sum(v) FILTER (WHERE v <> 2) FROM s",
        ]
    if "text" in column:
        queries += ["SELECT v, count(*) FROM s WHERE v <> 'xxx' AND v >= '5' GROUP BY v"]
    check(db, column, *queries)


@pytest.mark.parametrize("minute", ["i", "i * 7919 % 3001", "i / 2 % 200"])
def test_a_segment_that_is_spread_over_many_windows(db, minute):
    db.execute(f"""
        CREATE TABLE s (ts timestamptz, k text, v int);
        SELECT streamwin.create_stream('s', 'ts');
        SELECT streamwin.create_window('w', streamwin.tumble('1 min'),
                                       'SELECT k, sum(v) FROM s GROUP BY k', parallelism => 2);
        INSERT INTO s SELECT timestamptz '2025-01-01' + ({minute}) * interval '1 min', i % 3, i
        FROM generate_series(1, {ROWS}) i;
        SELECT streamwin.advance_watermark('s', 'infinity')""")
    db.sync()
    db.assert_same(
        "SELECT window_start, k, sum FROM w", "SELECT ts, k, sum(v) FROM s GROUP BY 1, 2"
    )
