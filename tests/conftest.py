import signal

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--real-model", action="store_true", help="also run the tests that download a model"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "real_model: downloads and runs a real local model")
    # A shell's background job ignores Ctrl-C, and the commands that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real-model"):
        for item in items:
            if item.get_closest_marker("real_model"):
                item.add_marker(pytest.mark.skip(reason="downloads a model: pass --real-model"))
