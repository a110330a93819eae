"""Connections and clusters for the tests, which run under scripts/with-cluster."""

import os
import pathlib
import random
import shutil
import signal
import subprocess
import tempfile
import time

import psycopg

CLUSTER_SCRIPT = pathlib.Path(__file__).resolve().parent.parent / "scripts" / "cluster"
WORKER_PIDS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'streamwin worker'"


def wait_until(condition, what, timeout=60):
    """Polls until `condition()` gives a true value, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


class Database(psycopg.Connection):
    """A connection in autocommit mode, with shorthands."""

    @classmethod
    def open(cls, **where):
        # The time-out turns a hang into a failure.
        return cls.connect(autocommit=True, options="-c statement_timeout=5min", **where)

    def another(self, **where):
        """Opens a second connection to the same database."""
        return self.open(**{"host": self.info.host, "dbname": self.info.dbname, **where})

    def rows(self, sql, params=None):
        return self.execute(sql, params).fetchall()

    def value(self, sql, params=None):
        [(value,)] = self.rows(sql, params)
        return value

    def copy_rows(self, table, rows):
        with self.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def sync(self):
        self.execute("SELECT streamwin.sync()")

    def end_worker(self):
        """Ends this database's workers, so that the next have to recover."""
        query = f"""SELECT bool_or(pg_terminate_backend(pid, 30000))
                    FROM ({WORKER_PIDS} AND datname = current_database()) workers"""
        wait_until(lambda: self.value(query), "a worker to end")

    def assert_same(self, actual, expected):
        """Asserts that two queries give the same bag of rows, and returns its size."""
        size, missing, unexpected = self.rows(f"""
            WITH actual AS ({actual}), expected AS ({expected})
            SELECT (SELECT count(*) FROM expected),
                   ARRAY(SELECT r::text FROM (TABLE expected EXCEPT ALL TABLE actual) r ORDER BY 1),
                   ARRAY(SELECT r::text FROM (TABLE actual EXCEPT ALL TABLE expected) r ORDER BY 1)
        """)[0]
        report = [f"{actual.strip()}\nshould give {size} rows"]
        for label, rows in (("missing", missing), ("unexpected", unexpected)):
            report += [f"{len(rows)} {label}", *(f"  {row[:200]}" for row in rows[:10])]
        if missing or unexpected:
            raise AssertionError("\n".join(report))
        return size


class Cluster:
    """A server of a test's own.

    As a context manager it is started, and afterwards removed; a crash that the test did not cause
    then fails the test.
    """

    def __init__(self, settings=None, primary=None):
        # Under this folder, with-cluster stops the server even if pytest is killed.
        self.dir = pathlib.Path(tempfile.mkdtemp(dir=os.environ["STREAMWIN_TMP"]))
        self._killed = []
        if primary:
            self._script("clone", primary.dir)
        else:
            self._script("create")
        self.configure(settings or {})

    def __enter__(self):
        try:
            self.start()
        except subprocess.CalledProcessError:
            self._print_log()
            raise
        return self

    def __exit__(self, *_):
        if (self.dir / "data" / "postmaster.pid").exists():
            self.stop()
        self._print_log()
        crashes = [
            line
            for line in self._script("crashes").splitlines()
            if not any(f"(PID {pid}) was terminated by signal 9" in line for pid in self._killed)
        ]
        shutil.rmtree(self.dir)
        assert not crashes, "\n".join(crashes)

    def _script(self, action, *arguments):
        command = [CLUSTER_SCRIPT, action, self.dir, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def _print_log(self):
        """pytest shows this only for a test that failed."""
        print(*self.log().splitlines()[-60:], sep="\n")

    def log(self):
        return (self.dir / "log").read_text(errors="replace")

    def configure(self, settings):
        """The settings take effect at the next start or reload."""
        with open(self.dir / "data" / "postgresql.conf", "a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self):
        self._script("ctl", "start")

    def stop(self, mode="fast"):
        self._script("ctl", "stop", "-m", mode)

    def restart(self, mode="fast"):
        """With mode "immediate" there is no shutdown checkpoint, as in a crash."""
        self.stop(mode)
        self.start()

    def reload(self):
        self._script("ctl", "reload")

    def promote(self):
        self._script("ctl", "promote")

    def standby(self, settings=None):
        """Returns a streaming replica, not yet started."""
        return Cluster(settings, primary=self)

    def fail_over(self, standby):
        """Crashes this server and promotes the standby. The two objects then change places."""
        self.stop("immediate")
        standby.promote()
        self.__dict__, standby.__dict__ = standby.__dict__, self.__dict__

    def worker_pids(self):
        with self.connect() as db:
            return {pid for (pid,) in db.rows(WORKER_PIDS)}

    def connect(self, **where):
        """Waits for the server to accept connections."""

        def attempt():
            try:
                return Database.open(host=str(self.dir), **where)
            except psycopg.OperationalError:
                return None

        return wait_until(attempt, "a connection")

    def terminate_worker(self):
        """Waits for a worker and ends it with pg_terminate_backend."""
        with self.connect() as db:
            wait_until(
                lambda: db.value("SELECT pg_terminate_backend(%s, 30000)", [_worker_pid(db)]),
                "a worker to end",
            )

    def kill_worker(self):
        """Waits for a worker and kills it, which ends every connection; waits for recovery."""
        with self.connect() as db:
            pid = _worker_pid(db)
            self._killed.append(pid)
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: _is_lost(db), "the server to notice")
        self.connect().close()


def private_memory(pid):
    """The bytes that a process has in memory, other than shared memory and files."""
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024


def _worker_pid(db):
    return random.choice(wait_until(lambda: db.rows(WORKER_PIDS), "a worker"))[0]


def _is_lost(db):
    try:
        db.execute("SELECT")
    except psycopg.OperationalError:
        return db.broken
    return False
