"""Makes a batch's cache from the caches of its rows.

Each row is restored and computed alone, without its padding. So it has its own hit, and stores
the same objects as a single prompt. Padding must not lie between a row's tokens, where it would
enter a window or a recurrent state, so all rows are brought to one column of the batch:

    row 0   . . . . r r r r r r c c | g g g      . padding     c computed alone
    row 1   r r r r c c c c c c c c | g g g      r restored    g left to generate()
"""

from collections.abc import Sequence

from ._groups import Group
from ._model import DynamicCache, Model


def join(
    model: Model, groups: Sequence[Group], rows: list[DynamicCache | None], column: int
) -> DynamicCache:
    """`rows` has None for a row that is all padding before `column`. This empties the list."""
    cache = model.new_cache()
    parts = [[[] if row is None else group.current(row) for row in rows] for group in groups]
    rows.clear()  # so that each row's tensor is freed as soon as it is copied
    if column:
        for group, own in zip(groups, parts, strict=True):
            group.restore_rows(cache, own, column)
    return cache
