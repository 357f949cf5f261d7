"""Fixtures for the tests of the LMCache adapter. tests/lmcache/run starts them."""

import pytest
from connector_fixtures import client, server  # noqa: F401

pytest.register_assert_rewrite("drivers", "deployment", "engines")
