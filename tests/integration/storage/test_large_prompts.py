"""A prompt about as large as the store, put in slices by a real client."""

import pytest
from prompts import KIB, Prompt, hybrid

SIZE = 256 * KIB
STORE_OBJECTS = 128


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("fits", [True, False])
def test_a_prompt_displaces_hot_ones_only_if_it_fits(start_server, connect, fits, wait):
    cache = connect(start_server(ram=str(STORE_OBJECTS * SIZE)), threads=4).open(hybrid(SIZE))
    hot = [Prompt(cache, 7, f"hot {number}").store() for number in range(12)]
    assert all(prompt.restore() for prompt in hot)
    large = Prompt(cache, STORE_OBJECTS - fits)
    data, positions = bytes(SIZE), sorted(large.whole(), key=lambda where: where[2])
    statuses = cache.put(large.chain, [(*where, data) for where in positions], wait=wait)
    assert large.hit_tokens() == fits * large.tokens
    if not fits:
        assert statuses.count("too_large") >= STORE_OBJECTS - 4
        assert "does not fit in the server's --ram" in statuses.reason
        assert all(prompt.restore() for prompt in hot)
