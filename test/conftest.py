import os
import uuid

import pytest

from harness import Cluster, Database


def pytest_configure():
    if "STREAMWIN_TMP" not in os.environ:
        raise pytest.UsageError("the tests need a throwaway cluster: run make check-pytest")


@pytest.fixture
def db():
    """A connection to a fresh database, with the extension, in the shared cluster."""
    name = f"test_{uuid.uuid4().hex}"
    with Database.open() as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with admin.another(dbname=name) as connection:
            connection.execute("CREATE EXTENSION streamwin")
            yield connection
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def cluster():
    """A running server of the test's own, with the extension in its default database."""
    with Cluster() as server:
        with server.connect() as connection:
            connection.execute("CREATE EXTENSION streamwin")
        yield server


@pytest.fixture
def report(capsys):
    """Prints a figure even when the test passes."""

    def show(text):
        with capsys.disabled():
            print(f"\n  {text}", end=" ")

    return show
