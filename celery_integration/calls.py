"""Telling apart the calls that share a task id.

The publisher gives each call a random token, in a header. A redelivery has the token of the first
delivery, and a retry that of the first attempt. A message without a token, such as one from another
language, counts as part of whichever call its row describes.
"""

import os
from base64 import b64encode
from hashlib import blake2b
from typing import Any

HEADER = "resultql_call"
TOKEN_BYTES = 6


def new_token() -> str:
    return b64encode(os.urandom(TOKEN_BYTES)).decode()


def token_after(token: str) -> str:
    """The token of a call that Celery makes on behalf of another, such as a chain's next step.

    It is not random, so that what a redelivered task sends again is a redelivery too.
    """
    return b64encode(blake2b(token.encode(), digest_size=TOKEN_BYTES).digest()).decode()


def token_of(request: Any) -> str | None:
    token = getattr(request, HEADER, None) or (getattr(request, "headers", None) or {}).get(HEADER)
    return str(token) if token else None
