"""Windows over the results of windows."""

import psycopg
import pytest

LEVELS = {"seconds": "1 second", "minutes": "1 minute", "hours": "1 hour"}
COLUMNS = "window_start, symbol, open, high, close, volume"


def create_seconds(db):
    db.execute("""
        CREATE TABLE trades (ts timestamptz, symbol int, price numeric, size int);
        SELECT streamwin.create_stream('trades', 'ts', out_of_orderness => '10 s');
        SELECT streamwin.create_window('seconds', streamwin.tumble('1 second'), $$
            SELECT symbol, streamwin.first(price, ts) AS open, max(price) AS high,
                   streamwin.last(price, ts) AS close, sum(size) AS volume
            FROM trades GROUP BY symbol $$)""")


def candles_of(below):
    return f"""SELECT symbol, streamwin.first(open, window_start) AS open, max(high) AS high,
                      streamwin.last(close, window_start) AS close, sum(volume)::bigint AS volume
               FROM {below} GROUP BY symbol"""


def create_level(db, name, below):
    create = "SELECT streamwin.create_window(%s, streamwin.tumble(%s::interval), %s)"
    db.execute(create, [name, LEVELS[name], candles_of(below)])


def trade(db, parts):
    """Each part is 10 minutes of trades, at distinct times up to 9 s out of order."""
    for part in parts:
        db.execute(f"""
            INSERT INTO trades
            SELECT timestamptz '2025-01-01 00:00Z' + n * interval '400.001 ms'
                                                   - n * 7 % 10 * interval '1 s',
                   n % 3, n * 7919 % 1000 / 10.0, n % 11
            FROM generate_series({part * 1500}, {part * 1500 + 1499}) n""")


def check(db):
    """Every level has closed exactly the windows that the stream's watermark has passed."""
    db.sync()
    for name, size in LEVELS.items():
        closed = db.assert_same(
            f"SELECT {COLUMNS} FROM {name} WHERE is_closed",
            f"""SELECT start, symbol, (array_agg(price ORDER BY ts))[1], max(price),
                       (array_agg(price ORDER BY ts DESC))[1], sum(size)
                FROM trades, date_bin('{size}', ts, 'epoch') start
                WHERE start + '{size}' <= (SELECT max(ts) - interval '10 s' FROM trades)
                GROUP BY start, symbol""",
        )
        assert closed > 0
        assert db.value(f"SELECT count(*) FROM {name}_late") == 0


def test_levels_added_later_start_with_existing_results(db):
    create_seconds(db)
    trade(db, range(3))
    create_level(db, "minutes", "seconds")
    trade(db, range(3, 8))
    db.sync()
    create_level(db, "hours", "minutes")
    check(db)
    trade(db, range(8, 14))
    check(db)


def test_levels_survive_crashes(cluster):
    with cluster.connect() as db:
        create_seconds(db)
        create_level(db, "minutes", "seconds")
        create_level(db, "hours", "minutes")
    for first in range(0, 15, 5):
        with cluster.connect() as db:
            trade(db, range(first, first + 5))
        if first == 5:
            cluster.kill_worker()
        else:
            cluster.restart("immediate")
    with cluster.connect() as db:
        check(db)


@pytest.mark.parametrize("below", ["minutes", "hours"])
def test_cycles_are_refused(db, below):
    create_seconds(db)
    create_level(db, "minutes", "seconds")
    create_level(db, "hours", "minutes")
    with pytest.raises(psycopg.errors.InvalidObjectDefinition, match="the same streams"):
        db.execute("SELECT streamwin.alter_window('minutes', query => %s)", [candles_of(below)])
    trade(db, range(7))
    check(db)


def test_a_computed_integer_keeps_its_sign_downstream(db):
    """hashtext returns its integer without extending the sign."""
    db.execute("""
        CREATE TABLE words (ts timestamptz, word text);
        SELECT streamwin.create_stream('words', 'ts');
        SELECT streamwin.create_window('up', streamwin.tumble('1 minute'),
            'SELECT hashtext(word || count(*)) AS h FROM words GROUP BY word');
        SELECT streamwin.create_window('down', streamwin.tumble('1 hour'),
            'SELECT count(*), sum(h), min(h) FROM up WHERE h < 1000');
        INSERT INTO words SELECT '2025-01-01', n FROM generate_series(1, 50) n;
        SELECT streamwin.advance_watermark('words', '2025-02-01')""")
    db.sync()
    db.assert_same(
        "SELECT count, sum, min FROM down", "SELECT count(*), sum(h), min(h) FROM up WHERE h < 1000"
    )
