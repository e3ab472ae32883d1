"""Throw-away Postgres and Temporal servers on loopback, as fixtures."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager

import pytest


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def running(command, is_ready, stop_signal, **options):
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            deadline = time.monotonic() + 60
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start: {log.read().decode()}")
                time.sleep(0.1)
            yield
        finally:
            server.send_signal(stop_signal)
            server.wait()


def succeeds(*command):
    return lambda: subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg")
    initdb = shutil.which("initdb") or max(
        glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=""
    )
    if not initdb:
        pytest.skip("needs Postgres: initdb is not on PATH")
    programs, port = os.path.dirname(os.path.realpath(initdb)), str(free_port())
    with tempfile.TemporaryDirectory() as data:
        options = {"cwd": data}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            shutil.chown(data, "nobody")
            options["user"] = "nobody"
        initialise = [initdb, "-D", data, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initialise, check=True, capture_output=True, **options)
        server = [f"{programs}/postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        is_ready = succeeds(f"{programs}/pg_isready", "-h", "127.0.0.1", "-p", port, "-U", "test")
        with running(server, is_ready, 2, **options):
            yield f"postgresql://test:hunter2@127.0.0.1:{port}/postgres"


@pytest.fixture
def postgres_url(postgres_server):
    """An empty schema of its own."""
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{postgres_server}?options=-csearch_path%3D{schema}"


@pytest.fixture(scope="session")
def temporal_address():
    pytest.importorskip("temporalio")
    temporal = shutil.which("temporal")
    if temporal is None:
        pytest.skip("needs Temporal's dev server: temporal is not on PATH")
    port = str(free_port())
    address = f"127.0.0.1:{port}"
    server = [temporal, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    is_ready = succeeds(temporal, "workflow", "count", "--address", address)
    with running(server, is_ready, 9):
        yield address
