"""A purge by salt finds what the connector has stored for a request's cache_salt."""

from engines import prompt

TOKENS, HIT = prompt(1100), 1024
SALTS = ["ann", "bob", None]


def check_purge_by_salt(start, client):
    first = start()
    for salt in SALTS:
        assert first.run(TOKENS, cache_salt=salt) == 0
    cache = client.open(first.layout())
    count = len(list(cache.keys()))
    (found,) = client.purge_salts(["ann"])
    assert (found["objects"], found["untagged_objects"]) == (count // len(SALTS), 0)
    second = start()
    assert [second.run(TOKENS, cache_salt=salt) for salt in SALTS] == [0, HIT, HIT]


def test_only_the_purged_salt_misses(start_engine, client):
    check_purge_by_salt(start_engine, client)
