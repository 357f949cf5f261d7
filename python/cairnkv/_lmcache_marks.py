"""What `CairnLMCacheConnector`, in vLLM, tells `CairnAdapter`, in LMCache's server. LMCache passes
only keys between them, so all of it is in a key's model name and salt.

The model's name shows that the salt is the connector's. The salt itself could not, since other
engines pass on whatever salt an end user sends.
"""

from . import salt_tag
from .connector import digest_json

ONE_SERVER = "##cairn"
SEVERAL_SERVERS = "##cairn-ranks"  # of an engine whose ranks use different LMCache servers


def _salt_tag(salt: str) -> int:
    """To LMCache an empty salt is none. No text that an end user can send may raise an error."""
    return salt_tag(salt.encode(errors="surrogatepass") or None)


def is_marked(model: str) -> bool:
    return model.endswith((ONE_SERVER, SEVERAL_SERVERS))


def marked_salt(identity: str, salt: str) -> str:
    """`identity` stands for all that computes a request's cache, and `salt` is the request's."""
    return f"{digest_json([identity, salt])}-{_salt_tag(salt):016x}"


def discarded_salt(marked: str) -> str:
    """A salt with the same tag, which no lookup ever has."""
    return f"discarded-{marked[-16:]}"


def tag_of(model: str, salt: str) -> int:
    """The tag of the request's own salt."""
    return int(salt[-16:], 16) if is_marked(model) else _salt_tag(salt)
