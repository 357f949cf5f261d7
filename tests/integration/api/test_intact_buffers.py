"""A put with `are_intact` publishes only what it had read before that said yes."""

import cairnkv
import pytest
from prompts import BLOBS, MIB, get_keys, group, key, keys, layout, noise

pytestmark = pytest.mark.usefixtures("transport")

LARGE = 4 * MIB + 1  # more than one staging chunk
CASES = [(BLOBS, 1), (BLOBS, LARGE), (layout(group("attention", LARGE, pack="bf16-v1")), LARGE)]


@pytest.mark.parametrize(("description", "size"), CASES, ids=["byte", "large", "packed"])
def test_no_byte_is_read_after_the_check_or_published_before_it(open_cache, description, size):
    cache, observer, name = open_cache(description), open_cache(description), key("one")
    buffer, seen = bytearray(noise(name, size)), []

    def reuse_after_saying_yes():
        seen.extend(observer.exists([name]))
        buffer[:] = bytes(byte ^ 1 for byte in buffer[-1:]) * size
        return True

    with pytest.raises(cairnkv.Error, match="cancelled: the buffers changed during the put"):
        cache.put_keys([(name, buffer)], are_intact=lambda: False)
    assert observer.exists([name]) == ["miss"]

    assert cache.put_keys([(name, buffer)], are_intact=reuse_after_saying_yes).ok
    assert seen == ["miss"]
    assert get_keys(observer, [name], size).ok


def test_a_background_put_keeps_what_passed_the_check(connect, shared_server, transport):
    cache, wanted, answers = (
        connect(shared_server, threads=1).open(BLOBS | {"name": "intact"}),
        keys(8, transport),
        [True],
    )
    objects = [(one, noise(one, 2 * MIB)) for one in wanted]
    put = cache.start().put_keys(objects, are_intact=lambda: bool(answers and answers.pop()))
    assert put.wait()
    assert put.status == "cancelled"
    assert 0 < get_keys(cache, wanted, 2 * MIB).count("ok") < len(wanted)
