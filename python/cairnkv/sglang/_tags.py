"""The tag of a save. SGLang shows a back end a request's salt only in the KV events of its pages,
and adds those only if the back end publishes events. All other saves are untagged."""

from .. import salt_tag
from ._sglang import ExtraInfo, log

# SGLang puts one of these before the salt of a request with media, or of one that looks like that.
_MARKERS = "sglang-mm-page-v1:pages:", "sglang-mm-page-v1:user:"
# Or it replaces the salt by a digest.
_DIGEST_MARKER = "sglang-mm-v1:"


def log_lack_of_tags() -> None:
    """The back end cannot help itself: SGLang refuses one that publishes without that option."""
    log.warning(
        "`cairnctl purge --salt` will not find this engine's prompts, since SGLang shows Cairn a "
        "request's salt only in KV events. If you need that, launch with "
        """--kv-events-config '{"publisher": "null"}', which sends them nowhere, and leave """
        "Cairn's option kv_events on. It does not work with pipeline or decode context parallelism."
    )


def tag_of(info: ExtraInfo) -> int | None:
    """All pages of a save are of one request."""
    pages = (info and info.extra_info and info.extra_info.get("kv_event_metadata")) or {}
    if (page := next(iter(pages.values()), None)) is None:
        return None
    if page.request_cache_salt is None or isinstance(page.request_cache_salt, str):
        return salt_tag(page.request_cache_salt or None)
    salt: str = page.cache_salt or ""
    if salt.startswith(_DIGEST_MARKER):
        return None
    marker = next(filter(salt.startswith, _MARKERS), "")
    return salt_tag(salt.removeprefix(marker) or None)
