"""What operators and BI tools see, through the real exporter, pooler and driver."""

import contextlib
import json
import os
import pathlib
import re
import shutil
import socket
import subprocess
import urllib.request

import psycopg
import pytest

from harness import Cluster, Database, wait_until

TESTS = pathlib.Path(__file__).resolve().parent
MONITORING = TESTS.parent / "contrib" / "monitoring"
JDBC_DRIVER = "/usr/share/java/postgresql.jar"
LIVE = "SELECT total, is_closed FROM sales_live ORDER BY window_start"


@pytest.fixture(scope="module")
def server():
    with Cluster({"autovacuum_naptime": "1s"}) as cluster:
        with cluster.connect() as db:
            db.execute("""
                CREATE EXTENSION streamwin;
                CREATE TABLE orders (ts timestamptz, amount int);
                SELECT streamwin.create_stream('orders', 'ts');
                SELECT streamwin.create_window('sales', streamwin.tumble('1 min'),
                    'SELECT sum(amount) AS total FROM orders', emit_when_stalled => NULL);
                CREATE ROLE prometheus LOGIN IN ROLE pg_monitor;
                CREATE ROLE reader LOGIN;
                ALTER ROLE reader SET default_transaction_read_only = on;
                GRANT SELECT ON sales, sales_live TO reader""")
            for time, amount in [("0:00", 1), ("0:02", 2), ("0:00", 4)]:
                db.execute(f"INSERT INTO orders VALUES ('2024-01-01 {time}', {amount})")
            db.sync()
            query = "SELECT checkpoint_at FROM streamwin.windows"
            wait_until(lambda: db.value(query), "a checkpoint")
        yield cluster


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(server, program, *arguments):
    """As the server's user, who alone can reach its socket."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{program} is missing; run scripts/deps check"
    owner = server.dir.stat()
    with subprocess.Popen([path, *arguments], user=owner.st_uid, group=owner.st_gid) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture
def pooler(server):
    """The port of a PgBouncer in transaction mode, with one connection to the server."""
    port = free_port()
    config = server.dir / "pgbouncer.ini"
    config.write_text(f"""
        [databases]
        postgres = host={server.dir} user=reader
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        pool_mode = transaction
        default_pool_size = 1
        ignore_startup_parameters = extra_float_digits, options
    """)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running(server, "pgbouncer", config):
        wait_until(is_listening, "PgBouncer")
        yield port


def test_pg_monitor_sees_windows_and_workers_but_no_data(server):
    with server.connect(user="prometheus") as db:
        assert db.rows("""
            SELECT rows_in, rows_late, rows_out, watermark + watermark_lag = statement_timestamp(),
                   checkpoint_at + checkpoint_age = statement_timestamp(), backfill_progress
            FROM streamwin.windows""") == [(3, 1, 1, True, True, None)]
        workers = "SELECT lane, state, activity FROM streamwin.workers WHERE database = 'postgres'"
        wait_until(lambda: db.rows(workers) == [(0, "running", "idle")], "the worker to be idle")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute(LIVE)


def test_backfill_shows_its_progress(db):
    """The worker waits for a lock, after some steps and before the last."""
    db.execute("""
        CREATE TABLE events AS SELECT now() AS ts, generate_series(1, 10000) AS n;
        SELECT streamwin.create_stream('events', 'ts');
        CREATE FUNCTION slowly(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
            IF n = 1 THEN PERFORM pg_sleep(0.05); END IF;
            IF n = 10000 THEN PERFORM pg_advisory_xact_lock(1); END IF;
            RETURN n;
        END$$;
        SELECT pg_advisory_lock(1);
        SELECT streamwin.create_window('sums', streamwin.tumble('1 hour'),
                                       'SELECT sum(slowly(n)) FROM events')""")
    progress = "SELECT backfill_progress FROM streamwin.windows"
    assert 0 < wait_until(lambda: db.value(progress), "some progress") < 1
    db.execute("SELECT pg_advisory_unlock(1)")
    db.sync()
    assert db.value(progress) is None


def test_prometheus_exporter(server):
    config = server.dir / "exporter.yml"
    shipped = (MONITORING / "sql-exporter.yml").read_text()
    config.write_text(shipped.replace("/var/run/postgresql", str(server.dir)))
    address = f"127.0.0.1:{free_port()}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with contextlib.suppress(OSError), direct.open(f"http://{address}/metrics") as page:
            found = re.findall(
                r'^sql_streamwin_\w+{col="(\w+)".* (\S+)$', page.read().decode(), re.M
            )
            return {name: float(value) for name, value in found} if len(found) == 16 else None

    arguments = ["-config.file", config, "-web.listen-address", address]
    with running(server, "prometheus-sql-exporter", *arguments):
        metrics = wait_until(scrape, "all the metrics")
    exact = {"rows_in": 3, "rows_late": 1, "rows_out": 1, "failed": 0, "running": 1, "waiting": 0}
    assert {name: metrics[name] for name in exact} == exact
    for name in ["watermark_lag_seconds", "checkpoint_age_seconds", "state_bytes", "bytes"]:
        assert metrics[name] > 0


def test_every_grafana_panel_has_rows(server):
    dashboard = json.loads((MONITORING / "grafana-dashboard.json").read_text())
    with server.connect(user="prometheus") as db:
        for panel in dashboard["panels"]:
            assert db.rows(panel["targets"][0]["rawSql"]), panel["title"]


def test_reader_through_pgbouncer(server, pooler):
    where = {"host": "127.0.0.1", "port": pooler, "user": "reader"}
    with Database.open(**where) as first, Database.open(**where) as second:
        for db in [first, second, first]:
            assert db.rows(LIVE) == [(1, True), (2, False)]
            assert db.rows("SELECT total FROM sales") == [(1,)]


def test_jdbc_metadata(pooler):
    url = f"jdbc:postgresql://127.0.0.1:{pooler}/postgres?user=reader&prepareThreshold=0"
    command = ["java", "-cp", JDBC_DRIVER, TESTS / "Metadata.java", url]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "sales|TABLE|results of a streamwin tumble window",
        "sales_late|TABLE|rows that missed a streamwin window, and why",
        "sales_live|VIEW|results of a streamwin window, with those still open",
        "sales_query|VIEW|null",
        "window_start|timestamptz|when the window starts",
        "window_end|timestamptz|when the window ends",
        "total|int8|null",
        "is_closed|bool|false while the watermark has not reached the window's end",
        "window_start",
        "window_end",
        "1|t",
        "2|f",
    ]


def test_results_get_statistics(server):
    with server.connect() as admin:
        admin.execute("CREATE DATABASE analyzed")
    with server.connect(dbname="analyzed") as db:
        db.execute("""
            CREATE EXTENSION streamwin;
            CREATE TABLE events AS SELECT generate_series(0, 1000) AS second;
            SELECT streamwin.create_stream('events', 'second', 's', out_of_orderness => '0');
            SELECT streamwin.create_window('counts', streamwin.tumble('1 s'),
                                           'SELECT count(*) FROM events')""")
        statistics = "SELECT count(*) FROM pg_stats WHERE tablename = 'counts'"
        wait_until(lambda: db.value(statistics) == 4, "autovacuum to analyze the results")
