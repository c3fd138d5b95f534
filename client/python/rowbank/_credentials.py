"""The credentials that were given to `connect`, and how far each of them may travel."""

from __future__ import annotations

import dataclasses
import os
from multiprocessing.reduction import ForkingPickler
from typing import Any

from rowbank._arrays import as_text
from rowbank._errors import InvalidArgumentError, InvalidTypeError

_FILES = ("tls_ca", "tls_cert", "tls_key", "token_file")
_TLS = ("tls_ca", "tls_cert", "tls_key", "tls_server_name")
# The environment gives both of a pair, or neither.
_PAIRS = (("tls_cert", "tls_key"), ("token", "token_file"))


@dataclasses.dataclass(frozen=True)
class Credentials:
    """The credentials of one Bank. None leaves a field to the environment, and "" empties it.

    A pickle has all but the token. Only multiprocessing, whose pickles are not kept, passes it on.

    Attributes:
        is_saved: Whether these, and the address that goes with them, were read from a file.
    """

    tls: bool | None = None
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_server_name: str | None = None
    token: str | None = dataclasses.field(default=None, repr=False)
    token_file: str | None = None
    is_saved: bool = False

    @classmethod
    def of(cls, tls: object, tls_server_name: Any, token: object, **files: Any) -> Credentials:
        """Checks a user's arguments. No error shows one, since it may be a misplaced secret."""
        if tls is not None and not isinstance(tls, bool):
            raise InvalidTypeError(f"tls must be True, False or None, not {type(tls).__name__}")
        if token is not None and not isinstance(token, str):
            raise InvalidTypeError(f"token must be a str, not {type(token).__name__}")
        if token and not token.isascii():
            raise InvalidArgumentError("a token has only ASCII characters")
        name = None if tls_server_name is None else as_text(tls_server_name, "tls_server_name")
        paths: dict[str, Any] = {field: _as_file(path, field) for field, path in files.items()}
        given = cls(tls, tls_server_name=name, token=token, **paths)
        if tls is False and any(getattr(given, field) for field in _TLS):
            raise InvalidArgumentError("tls=False goes with no other tls_ argument")
        return given

    def overrides(self) -> dict[str, bytes]:
        """The fields that the environment does not decide, other than `tls`."""
        fields = dict.fromkeys(_TLS, "") if self.tls is False else {}
        for pair in _PAIRS:
            if any(getattr(self, field) is not None for field in pair):
                fields |= dict.fromkeys(pair, "")
        fields |= {k: v for k, v in vars(self).items() if isinstance(v, str)}
        return {field: os.fsencode(value) for field, value in fields.items()}

    def without_secrets(self) -> Credentials:
        """Returns credentials that check the server as these do, and show it nothing."""
        return dataclasses.replace(self, tls_cert="", tls_key="", token="", token_file="")

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: value for name, value in vars(self).items() if name != "is_saved"}
        return _unpickle, (fields | {"token": None if self.token else self.token},)


# For a server of `rowbank.local`. The environment's credentials are meant for another.
ANONYMOUS = Credentials(tls=False, token="")


def _as_file(path: Any, field: str) -> str | None:
    if path is None:
        return None
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise InvalidTypeError(f"{field} must be a path, not {type(path).__name__}") from None
    if "\0" in text:
        raise InvalidArgumentError(f"{field} must be a path, without NUL")
    # It is read again later, when the working directory may be another.
    return text and os.path.join(os.getcwd(), os.path.expanduser(text))


def _unpickle(fields: dict[str, Any]) -> Credentials:
    """A file that this machine lacks is left to its environment."""
    missing = [field for field in _FILES if fields[field] and not os.path.exists(fields[field])]
    fields = {**fields, **dict.fromkeys(missing)}
    if fields["tls"] is False and fields["token"] is None and fields["token_file"] is None:
        fields["tls"] = None  # The environment's token goes only with its TLS.
    if any(field in _TLS for field in missing):
        fields["tls"] = True
    saved = Credentials(**fields)
    return saved if saved == ANONYMOUS else dataclasses.replace(saved, is_saved=True)


ForkingPickler.register(Credentials, lambda given: (Credentials, tuple(vars(given).values())))
