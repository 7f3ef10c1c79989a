"""The one place where the bytes of a text file become text."""

import json


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. A byte that fits none of them becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")
