"""Three servers on loopback, compared with one. Run by make check-cluster."""

import contextlib
import datetime
import pathlib
import random
import re
import secrets
import socket
import uuid

import psycopg
import pytest

from harness import Cluster, wait_until

START = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
PASSWORD = secrets.token_hex()
EVENTS = "events (ts timestamptz, device int, url text, amount numeric)"


def at(seconds):
    return START + datetime.timedelta(seconds=seconds)


class Server(Cluster):
    """A cluster that other servers reach over TCP."""

    def __init__(self, name):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.name = name
        super().__init__(
            {
                "listen_addresses": "127.0.0.1",
                "port": self.port,
                "wal_level": "logical",
                "wal_writer_delay": "10ms",
                "wal_retrieve_retry_interval": "50ms",
                "max_worker_processes": 16,
                "max_logical_replication_workers": 8,
            }
        )
        hba = "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.dir / "data" / "pg_hba.conf").write_text(hba)

    def open(self, dbname):
        self.db = self.connect(port=self.port, dbname=dbname)
        self.dbname = dbname

    def run(self, sql, params=None):
        self.db.execute(sql, params)

    def come_back(self):
        self.db.close()
        self.start()
        self.open(self.dbname)

    def subscribe(self, publisher, publication):
        self.run(f"""CREATE SUBSCRIPTION {publisher.name}
                     CONNECTION 'host=127.0.0.1 port={publisher.port} dbname={publisher.dbname}
                                 user=postgres password={PASSWORD}'
                     PUBLICATION {publication} WITH (slot_name = {self.name}_{publisher.name})""")

    def wait_for(self, window, watermark):
        query = "SELECT watermark >= %s FROM streamwin.windows WHERE window_name = %s"
        wait_until(lambda: self.db.value(query, [watermark, window]), f"{window} at {watermark}")
        self.db.sync()

    def wait_for_source(self, source, watermark):
        query = "SELECT bool_and(watermark >= %s) FROM streamwin.sources WHERE source = %s"
        wait_until(lambda: self.db.value(query, [watermark, source]), f"{source} at {watermark}")


@pytest.fixture(scope="module")
def running():
    with contextlib.ExitStack() as stack:
        three = [stack.enter_context(Server(name)) for name in ("hub", "east", "west")]
        for server in three:
            server.open("postgres")
            server.run(f"ALTER ROLE postgres PASSWORD '{PASSWORD}'")
        yield three


@pytest.fixture
def servers(running):
    """The three servers, each connected to a fresh database."""
    name = f"test_{uuid.uuid4().hex}"
    for server in running:
        server.run(f"CREATE DATABASE {name}")
        server.db.close()
        server.open(name)
        server.run("CREATE EXTENSION streamwin")
    yield running
    for server in running:
        if not (server.dir / "data" / "postmaster.pid").exists():
            server.come_back()
    for server in running:
        for (subscription,) in server.db.rows("SELECT subname FROM pg_subscription"):
            server.run(f"DROP SUBSCRIPTION {subscription}")
    for server in running:
        server.db.close()
        server.open("postgres")
        server.run(f"DROP DATABASE {name} WITH (FORCE)")


def create_partial(db, options=""):
    db.execute(f"""
        CREATE TABLE {EVENTS};
        SELECT streamwin.create_stream('events', 'ts', out_of_orderness => '5 s');
        SELECT streamwin.create_window('partial', streamwin.tumble('10 s'),
          'SELECT url, count(*) AS n, sum(amount) AS total FROM events GROUP BY url' {options})""")


def create_combined(db):
    """One window that adds up the shards' results, and one that also spans several of them."""
    query = "SELECT url, sum(n) AS n, sum(total) AS total FROM partial GROUP BY url"
    db.execute(f"""
        SELECT streamwin.create_window('combined', streamwin.tumble('10 s'), '{query}');
        SELECT streamwin.create_window('sliding', streamwin.hop('60 s', '20 s'), '{query}')""")


def import_partial(hub, shards):
    hub.run("""
        CREATE TABLE partial (window_start timestamptz, window_end timestamptz,
                              url text, n bigint, total numeric);
        SELECT streamwin.import_table('partial', '{east,west}')""")
    for shard in shards:
        shard.run("SELECT streamwin.export_table('partial')")
        hub.subscribe(shard, "partial")


def set_up_shards(servers, options=""):
    hub, *shards = servers
    hub.run(f"CREATE EXTENSION postgres_fdw; CREATE TABLE {EVENTS} PARTITION BY HASH (device)")
    for shard in shards:
        create_partial(shard.db, options)
        shard.run("SELECT streamwin.follow_coordinator('events')")
        hub.run(f"""
            CREATE SERVER {shard.name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS
              (host '127.0.0.1', port '{shard.port}', dbname '{shard.dbname}', batch_size '100');
            CREATE USER MAPPING FOR postgres SERVER {shard.name} OPTIONS (password '{PASSWORD}')""")
    import_partial(hub, shards)
    hub.run("SELECT streamwin.shard_table('events', '{east,west}', results => 'partial')")
    for shard in shards:
        shard.subscribe(hub, "events")
    create_combined(hub.db)
    hub.run("SELECT streamwin.start_import('partial')")


def devices_of(hub, remainder):
    query = """SELECT array_agg(d) FROM generate_series(1, 40) d
               WHERE satisfies_hash_partition('events'::regclass, 2, %s::int, d)"""
    return hub.db.value(query, [remainder])


def insert(dbs, rng, devices, first, last):
    """Commits a few rows for each second, disordered by less than the bound, to each database."""
    for second in range(first, last):
        rows = [
            (at(second - rng.random() * 4), rng.choice(devices), f"/{rng.randrange(5)}", amount)
            for amount in rng.sample(range(100), 8)
        ]
        for db in dbs:
            db.copy_rows("events", rows)


def results(db, table, key="url"):
    return db.rows(f"SELECT * FROM {table} WHERE is_closed ORDER BY window_end, {key}")


def assert_agree(hub, one):
    for table in ("combined", "sliding"):
        assert results(hub.db, table) == results(one, table) != []
        assert hub.db.rows(f"TABLE {table}_late") == []


def finish(hub, one, seconds):
    hub.run("UPDATE events_watermark SET watermark = %s", [at(seconds)])
    one.execute("SELECT streamwin.advance_watermark('events', %s)", [at(seconds)])
    one.sync()
    for window in ("combined", "sliding"):
        hub.wait_for(window, at(seconds))


def test_shards_agree_with_one_server(servers, db):
    hub, east, west = servers
    set_up_shards(servers, ", emit_every => '10 ms'")
    create_partial(db)
    create_combined(db)
    rng = random.Random(1)
    eastern, western = devices_of(hub, 0), devices_of(hub, 1)

    # A shard that has never had a row stalls nothing.
    insert([hub.db, db], rng, eastern, 0, 40)
    hub.wait_for("combined", at(30))
    assert west.db.value("SELECT count(*) FROM events") == 0

    # It goes down with results that it has not sent, and with open windows.
    hub.run("ALTER SUBSCRIPTION west DISABLE")
    insert([hub.db, db], rng, eastern + western, 40, 100)
    west.stop("immediate")
    hub.run("ALTER SUBSCRIPTION west ENABLE")
    insert([hub.db, db], rng, eastern, 100, 160)
    hub.wait_for_source("east", at(150))
    db.sync()
    so_far = results(hub.db, "combined")
    assert so_far == results(db, "combined")[: len(so_far)]
    assert so_far[-1][1] < at(100)
    [(finding, remedy)] = hub.db.rows("""SELECT finding, remedy FROM streamwin.diagnose('combined')
                                         WHERE code = 'lagging_source'""")
    assert "Source 'west' of stream public.partial holds" in finding
    assert "pg_stat_subscription" in remedy

    west.come_back()
    insert([hub.db, db], rng, eastern + western, 160, 200)
    hub.stop("immediate")
    hub.come_back()
    insert([hub.db, db], rng, eastern + western, 200, 240)
    finish(hub, db, 360)
    assert_agree(hub, db)
    assert hub.db.value("SELECT sum(n) FROM combined") == 240 * 8
    for shard in (east, west):
        assert shard.db.rows("TABLE partial_late") == []


def test_corrections_retention_and_rows_in_flight(servers, db):
    hub, east, west = servers
    options = ", allowed_lateness => '30 s', on_late => 'repair'"
    set_up_shards(servers, options)
    create_partial(db, options)
    create_combined(db)
    rng = random.Random(2)
    eastern, western = devices_of(hub, 0), devices_of(hub, 1)
    both = [hub.db, db]

    # The coordinator's watermark reaches a shard on which a writer has an older row open.
    insert(both, rng, eastern + western, 0, 20)
    row = [at(20), western[0], "/slow", 1]
    with hub.db.another(port=hub.port) as slow, slow.transaction():
        slow.execute("INSERT INTO events VALUES (%s, %s, %s, %s)", row)
        db.execute("INSERT INTO events VALUES (%s, %s, %s, %s)", row)
        insert(both, rng, eastern, 20, 100)
        query = "SELECT bool_or(watermark >= %s) FROM events_watermark"
        wait_until(lambda: west.db.value(query, [at(90)]), "the coordinator's watermark")
        west.db.sync()
    hub.wait_for("combined", at(90))
    assert west.db.rows("TABLE partial_late") == []

    # Every version of a combined row is noted, so that a passing wrong one shows.
    hub.run("""
        CREATE TABLE seen (LIKE sliding);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN INSERT INTO public.seen SELECT NEW.*; RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON sliding FOR EACH ROW EXECUTE FUNCTION note()""")
    for each in both:
        each.copy_rows("events", [(at(85), device, "/new", 1) for device in eastern[:2]])
        each.copy_rows("events", [(at(86), eastern[0], "/new", 1)])
        each.copy_rows("events", [(at(3), western[0], "/1", 7), (at(75), western[0], "/2", 7)])
        each.execute("UPDATE events SET amount = 0 WHERE ts < %s AND url = '/3'", [at(15)])
    for shard in (east, west):
        shard.db.sync()
    finish(hub, db, 240)
    assert_agree(hub, db)
    assert hub.db.value("SELECT max(n) FROM seen WHERE url = '/new'") == 3

    # Deleting old results on a shard is retention.
    east.run("DELETE FROM partial")
    west.run("TRUNCATE partial")
    finish(hub, db, 300)
    assert_agree(hub, db)
    assert hub.db.rows("SELECT DISTINCT streamwin_source FROM partial") == [("west",)]


def test_results_from_before_the_subscription(servers, db):
    hub, *edges = servers
    rng = random.Random(3)
    create_partial(db)
    create_combined(db)
    with db.transaction():
        for edge in edges:
            create_partial(edge.db)
            insert([edge.db, db], rng, [1], 0, 50)
    for each in (db, *(edge.db for edge in edges)):
        each.execute("SELECT streamwin.advance_watermark('events', %s)", [at(120)])
        each.sync()

    import_partial(hub, edges)
    create_combined(hub.db)
    hub.run("SELECT streamwin.start_import('partial')")
    hub.db.sync()
    assert_agree(hub, db)


def test_fan_in_of_rows(servers, db):
    hub, east, west = servers
    table = '"Odd; name"."it\'s"'
    rng = random.Random(4)
    for each in (db, hub.db, east.db, west.db):
        each.execute(f'CREATE SCHEMA "Odd; name"; CREATE TABLE {table} (ts timestamptz, who int)')
        each.execute("SELECT streamwin.create_stream(%s, 'ts')", [table])
    for each in (db, hub.db):
        each.execute(
            "SELECT streamwin.create_window('visits', streamwin.session('3 s'), %s)",
            [f"SELECT who, count(*) FROM {table} GROUP BY who"],
        )
    written = []

    def write(edge, first, last):
        for second in range(first, last):
            written.append((at(second), rng.randrange(4)))
            edge.db.copy_rows(table, written[-1:])

    write(east, 0, 60)
    hub.run("SELECT streamwin.import_table(%s, '{east,west}')", [table])
    for edge in (east, west):
        edge.run("SELECT streamwin.export_table(%s, 'everything')", [table])
        hub.subscribe(edge, "everything")
    hub.run("SELECT streamwin.start_import(%s)", [table])
    hub.wait_for_source("east", at(54))
    assert results(hub.db, "visits", "who") == []

    write(west, 0, 30)
    west.stop("immediate")
    write(east, 60, 90)
    west.come_back()
    write(west, 30, 50)
    west.run(f"DELETE FROM {table}")
    db.copy_rows(table, written)
    for each in (db, east.db, west.db):
        each.execute("SELECT streamwin.advance_watermark(%s, %s)", [table, at(100)])
    db.sync()
    hub.wait_for("visits", at(100))
    assert results(hub.db, "visits", "who") == results(db, "visits", "who")
    assert hub.db.value("SELECT sum(count) FROM visits") == len(written)


def test_quiet_edge_follows_the_clock_and_passes_on_updates(servers):
    hub, east, _ = servers
    for server in (hub, east):
        server.run("""
            CREATE TABLE meter (id int PRIMARY KEY, ts timestamptz, value int);
            SELECT streamwin.create_stream('meter', 'ts', out_of_orderness => '0')""")
    east.run("""
        SELECT streamwin.alter_stream('meter', idle_timeout => '100 ms', idle_advance => true);
        SELECT streamwin.export_table('meter')""")
    hub.run("""
        SELECT streamwin.import_table('meter', '{east}');
        SELECT streamwin.create_window('sums', streamwin.tumble('1 s'),
                                       'SELECT sum(value) FROM meter')""")
    hub.subscribe(east, "meter")
    hub.run("SELECT streamwin.start_import('meter')")

    east.run("INSERT INTO meter VALUES (1, %s, 5)", [at(0)])
    hub.wait_for("sums", at(1))
    assert hub.db.value("SELECT sum FROM sums") == 5
    east.run("UPDATE meter SET value = 6")
    wait_until(lambda: hub.db.value("SELECT sum FROM sums") == 6, "the repair")


def test_the_manual(servers):
    named = {server.name: server for server in servers}
    page = (pathlib.Path(__file__).parent.parent / "docs" / "scaling.md").read_text()
    for name, to in named.items():
        page = page.replace(
            f"host={name} dbname=app",
            f"host=127.0.0.1 port={to.port} dbname={to.dbname} user=postgres password=secret",
        ).replace(
            f"host '{name}', dbname 'app'",
            f"host '127.0.0.1', port '{to.port}', dbname '{to.dbname}'",
        )
    for where, block in re.findall(r"```sql\n-- on (.*?)\n(.*?)```", page, re.DOTALL):
        for name in where.split(", "):
            for statement in block.replace("secret", PASSWORD).split(";\n"):
                named[name].run(statement)

    hub = named["hub"]
    hub.wait_for("per_minute", at(12 * 3600 + 60))
    assert hub.db.rows("SELECT url, clicks FROM per_minute") == [("/cart", 10)]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("export_table(NULL)", "must not be null"),
        ("export_table('plain')", "neither a window nor a stream"),
        ("export_table('shared')", "parallelism is more than 1"),
        ("import_table('plain', '{a}')", "no column window_end"),
        ("import_table('events', '{}')", "must not be null or empty"),
        ("start_import('events')", "is not imported"),
        ("start_import('imported', '0')", "not finished copying: a, b"),
        ("shard_table('plain', '{a}', 'imported')", "not partitioned by hash"),
        ("follow_coordinator('plain')", "must be a stream"),
        ("alter_window('partial', parallelism => 2)", "It is exported"),
    ],
)
def test_refusals(db, call, complaint):
    create_partial(db)
    db.execute("""
        CREATE TABLE plain (ts timestamptz);
        CREATE TABLE imported (window_end timestamptz);
        SELECT streamwin.import_table('imported', '{a,b}'), streamwin.export_table('partial');
        SELECT streamwin.create_window('shared', streamwin.tumble('1 s'),
          'SELECT url, count(*) FROM events GROUP BY url', parallelism => 2)""")
    with pytest.raises(psycopg.Error, match=complaint):
        db.execute(f"SELECT streamwin.{call}")
