"""Fixtures for the tests of clusters."""

import pytest


@pytest.fixture
def secrets(tmp_path):
    people = {"operator": "operator", "red": "admin\ntenant = red", "blue": "write\ntenant = blue"}
    for name in people:
        (tmp_path / name).write_text(name * 8)
    sections = [f"[secret {one}]\nsecret = {one * 8}\nrole = {people[one]}\n" for one in people]
    (tmp_path / "auth.ini").write_text("".join(sections))
    return tmp_path
