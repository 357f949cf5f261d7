"""Refuses the releases of an engine whose cache may have other bytes than a connector expects."""

import logging
import os
import re


def check_release(
    engine: str, version: str, oldest: str, newest: str, log: logging.Logger, advice: str = ""
) -> str:
    """Returns the version as far as it decides a cache's bytes. `oldest` and `newest` are the
    tested releases, such as "1.0". Any other raises ImportError, which ends with `advice`, unless
    the variable CAIRN_<ENGINE>_UNTESTED is 1."""
    # Not 0.36.1rc1.dev5: that is how a nightly build on the way to 0.37 is numbered.
    found = re.fullmatch(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+.*)?", version)
    if found and _numbers(oldest) <= _numbers(found[1]) <= _numbers(newest):
        return found[1]
    tested = oldest if oldest == newest else f"{oldest} to {newest}"
    problem = (
        f"cairnkv works with the releases of {engine} {tested}, and this is {engine} {version}"
    )
    variable = f"CAIRN_{engine.upper()}_UNTESTED"
    if os.environ.get(variable) != "1":
        cure = f"Install one of those, or set {variable}=1 to risk wrong results."
        raise ImportError(f"{problem}. {cure} {advice}".rstrip())
    log.warning("%s: results may be wrong", problem)
    return version


def _numbers(release: str) -> list[int]:
    return list(map(int, release.split(".")))
