"""Public datasets, replayed in arrival order and compared with plain SQL.

STREAMWIN_DATA names a folder of gzipped CSV files with a header and the columns below:

- flights.csv.gz: New York's 2013 departures, from Hadley Wickham's nycflights13.
- devices.csv.gz: runs D-1 to D-5 of JR-DIGITAL/ooo-dataset (Weiss, Expósito Jiménez and Zeiner).
- net_dns.csv.gz, net_tls.csv.gz: Zeek logs from Brim Data's zed-sample-data.
"""

import datetime
import gzip
import os
import pathlib

import pytest

from disorder import check_lateness, exact_disorder

DATA = os.environ.get("STREAMWIN_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="STREAMWIN_DATA is not set")

COMMON_COLUMNS = "seq int, event_time timestamptz, arrival_time timestamptz"
COLUMNS = {
    "devices": """run text, device text, message_id int, bytes int, round_trip_ms int,
                  published_ooo boolean""",
    "flights": """carrier text, flight int, aircraft int, origin text, dest text, dep_delay int,
                  arr_delay int, distance int""",
    "net_dns": """client int, resolver int, name_id int, qtype text, rcode text, rtt_ms numeric,
                  answer int""",
    "net_tls": "client int, server int, port int, name_id int, version text, established boolean",
}
PUBLISHED_OUT_OF_ORDER = {"D-1": 1544, "D-2": 3666, "D-3": 3277, "D-4": 2302, "D-5": 1584}


def load(db, stream, tx, where="true"):
    """Makes the empty table `stream`, and `<stream>_input` with each row's transaction, `tx`."""
    db.execute(f"CREATE TEMP TABLE file ({COMMON_COLUMNS}, {COLUMNS[stream]})")
    with db.cursor().copy(f"COPY file FROM STDIN (FORMAT csv, HEADER) WHERE {where}") as copy:
        copy.write(gzip.decompress(pathlib.Path(DATA, f"{stream}.csv.gz").read_bytes()))
    db.execute(f"""
        CREATE TABLE {stream}_input AS SELECT *, ({tx})::bigint AS tx FROM file;
        CREATE INDEX ON {stream}_input (tx);
        ANALYZE {stream}_input;
        CREATE TABLE {stream} (LIKE {stream}_input);
        DROP TABLE file""")


def model_watermarks(db, streams, bound, source):
    """Makes the table `watermarks`: W before each transaction, NULL for minus infinity."""
    peaks = " UNION ALL ".join(
        f"""SELECT tx, '{stream}', {source or "NULL"}::text, max(event_time) - interval '{bound}'
            FROM {stream}_input GROUP BY 1, 3"""
        for stream in streams
    )
    sources, watermark, before = {}, None, {}
    for tx, stream, name, peak in db.rows(f"{peaks} ORDER BY 1"):
        if tx not in before:
            if {stream for stream, _ in sources} == set(streams):
                least = min(sources.values())
                watermark = max(watermark or least, least)
            before[tx] = watermark
        sources[stream, name] = max(sources.get((stream, name), peak), peak)
    db.execute("CREATE TABLE watermarks (tx bigint PRIMARY KEY, watermark timestamptz)")
    db.copy_rows("watermarks", before.items())
    db.execute("ANALYZE watermarks")


def replay(db, streams, query, size, bound, lateness="0", source=None):
    """Feeds the loaded streams to a tumbling window and checks its result and late tables.

    Returns the number of rows in each.
    """
    model_watermarks(db, streams, bound, source)
    per_source = f", source_column => '{source}'" if source else ""
    for stream in streams:
        db.execute(f"""SELECT streamwin.create_stream('{stream}', 'event_time',
                                                      out_of_orderness => '{bound}'{per_source})""")
    db.execute(f"""SELECT streamwin.create_window('result', streamwin.tumble('{size}'), $${query}$$,
                                                  allowed_lateness => '{lateness}')""")

    inserts = "".join(
        f"INSERT INTO {stream} SELECT * FROM {stream}_input WHERE tx = next ORDER BY seq;"
        for stream in streams
    )
    db.execute(f"""
        DO $$ DECLARE next bigint; BEGIN
          FOR next IN SELECT tx FROM watermarks ORDER BY tx LOOP {inserts} COMMIT; END LOOP;
        END $$""")
    for stream in streams:
        db.execute(f"SELECT streamwin.advance_watermark('{stream}', '2020-01-01')")
    db.sync()
    return compare(db, streams, query, size, lateness)


def compare(db, streams, query, size, lateness):
    for stream in streams:
        db.execute(f"""
            CREATE TABLE {stream}_placed AS
              SELECT r.*, r AS original, start, watermark,
                     coalesce(start + '{size}' + '{lateness}' <= watermark, false) AS late
              FROM {stream}_input r JOIN watermarks USING (tx),
                   date_bin('{size}', event_time, 'epoch') start;
            CREATE INDEX ON {stream}_placed (start);
            ANALYZE {stream}_placed""")

    # The window's own query, with each stream's name standing for one window's rows.
    starts = " UNION ".join(f"SELECT DISTINCT start FROM {stream}_placed" for stream in streams)
    one_window = ", ".join(
        f"{stream} AS (SELECT * FROM {stream}_placed WHERE start = w.start AND NOT late)"
        for stream in streams
    )
    results = db.assert_same(
        "TABLE result",
        f"""SELECT w.start, w.start + '{size}', q.*, true
            FROM ({starts}) w, LATERAL (WITH {one_window} {query}) q""",
    )
    assert results > 0
    late = db.assert_same(
        "SELECT event_time, watermark, reason::text, data FROM result_late",
        " UNION ALL ".join(
            f"""SELECT event_time, watermark, 'late'::text, to_jsonb(original)
                FROM {stream}_placed WHERE late"""
            for stream in streams
        ),
    )
    return results, late


@pytest.mark.parametrize(
    ("size", "bound", "lateness"), [("1 hour", "2 hours", "0"), ("1 day", "30 minutes", "1 hour")]
)
def test_flights(db, report, size, bound, lateness):
    load(db, "flights", tx="seq / 100")
    query = """SELECT origin, carrier, count(*) AS flights, sum(distance) AS miles,
                      avg(arr_delay) AS mean_delay, min(dest) AS first_dest,
                      max(event_time) AS last_departure
               FROM flights GROUP BY origin, carrier HAVING count(*) > 1"""
    results, late = replay(db, ["flights"], query, size, bound, lateness)
    assert late > 0
    report(f"flights by {size}: {results} result rows and {late} late rows equal plain SQL")


DEVICE_QUERY = """SELECT device, count(*) AS messages, sum(bytes) AS bytes,
                         avg(round_trip_ms) AS round_trip_ms
                  FROM devices GROUP BY device"""


def test_devices(db, report):
    load(db, "devices", tx="seq / 3")
    results, late = replay(db, ["devices"], DEVICE_QUERY, size="1 s", bound="100 ms")
    assert late > 0
    report(f"devices by 1 s: {results} result rows and {late} late rows equal plain SQL")


def test_devices_late_counts_are_the_published_ones(db, report):
    load(db, "devices", tx="seq")
    replay(db, ["devices"], DEVICE_QUERY, size="1 ms", bound="0")
    late = dict(db.rows("SELECT data->>'run', count(*) FROM result_late GROUP BY 1 ORDER BY 1"))
    assert late == PUBLISHED_OUT_OF_ORDER
    report(f"devices, late rows per run: {late}")


@pytest.mark.parametrize("run", PUBLISHED_OUT_OF_ORDER)
def test_devices_with_a_watermark_each(db, report, run):
    load(db, "devices", tx="seq", where=f"run = '{run}'")
    _, late = replay(db, ["devices"], DEVICE_QUERY, size="1 ms", bound="0", source="device")
    shared = PUBLISHED_OUT_OF_ORDER[run]
    assert late < shared / 50
    report(f"devices {run}: {late} late rows with a source per device, {shared} with one for all")


# The longer bound exceeds all the disorder in both files.
@pytest.mark.parametrize(("bound", "loses_rows"), [("10 s", True), ("15 minutes", False)])
def test_lookups_joined_to_handshakes(db, report, bound, loses_rows):
    streams = ["net_dns", "net_tls"]
    for stream in streams:
        load(db, stream, tx="extract(epoch FROM arrival_time)")
    query = """SELECT d.client, t.version, count(*) AS pairs, min(t.event_time) AS first_handshake
               FROM net_dns d JOIN net_tls t
                 ON t.client = d.client AND t.server = d.answer
                AND t.event_time BETWEEN d.event_time AND d.event_time + interval '10 s'
               GROUP BY d.client, t.version"""
    results, late = replay(db, streams, query, size="1 minute", bound=bound)
    assert (late > 0) == loses_rows
    pairs = db.value("SELECT sum(pairs) FROM result")
    report(f"DNS to TLS, bound {bound}: {pairs} pairs in {results} result rows, {late} late rows")


def insert_transactions(db, stream, first, last):
    db.execute(f"""
        DO $$ BEGIN
          FOR i IN {first}..{last} LOOP
            INSERT INTO {stream} SELECT * FROM {stream}_input WHERE tx = i ORDER BY seq;
            COMMIT;
          END LOOP;
        END $$""")


@pytest.mark.parametrize(
    ("stream", "tx", "source"),
    [
        ("devices", "seq", None),
        ("net_dns", "seq", None),
        ("net_tls", "seq", None),
        ("flights", "seq / 10", None),
        ("net_dns", "seq / 10", "qtype"),
        ("flights", "seq / 100", "carrier"),
    ],
)
def test_lateness_and_completeness(db, report, stream, tx, source):
    load(db, stream, tx)
    table = f"{stream}_input"
    fixed = db.value(f"SELECT max(disorder) FROM ({exact_disorder(table, source)}) d")
    db.execute(
        """SELECT streamwin.create_stream(%s, 'event_time', out_of_orderness => %s,
                                          completeness => 0.99, source_column => %s)""",
        [stream, fixed, source],
    )
    # With windows this short, exactly the rows behind the watermark are late.
    db.execute(f"""SELECT streamwin.create_window('result', streamwin.tumble('1 microsecond'),
                     'SELECT count(*) FROM {stream} HAVING false', emit_when_stalled => NULL)""")

    last = db.value(f"SELECT max(tx) FROM {table}")
    step, bounds = last // 100 + 1, []
    for first in range(0, last + 1, step):
        insert_transactions(db, stream, first, first + step - 1)
        db.sync()
        bounds.append(db.value(f"SELECT max(bound) FROM streamwin.lateness('{stream}')"))

    error = check_lateness(db, stream, table, source)
    late = db.value("SELECT rows_late::float / rows_in FROM streamwin.windows")
    mean_bound = sum(bounds, datetime.timedelta()) / len(bounds)
    report(
        f"{stream}{f' by {source}' if source else ''}: percentiles within {error:.1%}; "
        f"completeness 0.99 left {late:.2%} behind, with a mean bound of {mean_bound}, not {fixed}"
    )
    assert late < 0.011
    assert mean_bound < fixed
