"""Runs a test in a network namespace of its own."""

import functools
import inspect

import pytest
from clusters import IS_ISOLATED, can_isolate, run_isolated
from servers import PATIENCE_S, ROOT


def isolated(test):
    """Has another pytest run the test, in a network of its own."""

    @functools.wraps(test)
    def run_elsewhere(**_):
        if not can_isolate():
            pytest.skip("this user may not create network namespaces")
        name = f"{inspect.getfile(test)}::{test.__name__}"
        options = "-q", "-W", "error", "-p", "no:cacheprovider"
        result = run_isolated(
            *("-m", "pytest", *options, name), cwd=ROOT, capture_output=True, timeout=4 * PATIENCE_S
        )
        assert result.returncode == 0, (result.stdout + result.stderr).decode()

    return test if IS_ISOLATED else run_elsewhere
