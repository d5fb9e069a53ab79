"""Keeps secrets out of messages and logs, also where a server or a driver quotes them back."""

import re
from urllib.parse import unquote

SECRET_NAME = re.compile(r"password|secret|token|jaas|user\.info|key\.pem|access\.?key|account\.key", re.IGNORECASE)
_IN_URL = re.compile(
    r"(://[^/@:\s]*:(?!\d+/)|jdbc:oracle:\w+:\w+/)(\S+)(?=@)|((?:password|pwd|secret|token)=)(\{.*?}|[^&;\s]+)",
    re.IGNORECASE,
)
_known: set[str] = set()


def remember(secret: str) -> str:
    if secret:
        _known.add(secret)
    return secret


def remember_secrets_in(url: str) -> None:
    for found in _IN_URL.finditer(url):
        remember(unquote(remember(found[2] or found[4])))


def mask(text: str) -> str:
    text = _IN_URL.sub(lambda found: f"{found[1] or found[3]}***", text)
    for secret in sorted(_known, key=len, reverse=True):
        # Only where it stands alone: a password of "a" must not blank out half of a message.
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text
