"""Chooses the address and the credentials of a connection.

A token or a client certificate goes only to an address that the user gave, to `connect` or in
ROWBANK_SERVER. A saved model names an address too, but anyone may have written that.
"""

import os
from typing import Any

from rowbank._credentials import ANONYMOUS, Credentials
from rowbank._errors import UnauthenticatedError
from rowbank._extension import native

_DEFAULT_ADDRESS = "127.0.0.1:7420"
DEFAULT_NAMESPACE = "default"

# What this process last gave to `connect` for each address.
_given: dict[str, Credentials] = {}


def default_address() -> str:
    return _address_in_environment() or _DEFAULT_ADDRESS


def namespace_of(origin: dict[str, Any]) -> str:
    """It is empty until a connection that leaves the choice to the environment has been made."""
    return str(origin.get("namespace", DEFAULT_NAMESPACE))


def scope_of(origin: dict[str, Any]) -> tuple[int, str]:
    """Returns the cluster and the namespace, within which a name stands for one table."""
    return origin["cluster"], namespace_of(origin)


def describe(origin: dict[str, Any]) -> str:
    """Returns the address and, unless that is the default one, the namespace."""
    inside = f" in namespace {origin['namespace']!r}" if "namespace" in origin else ""
    return f"{origin['address']}{inside}"


def dial(origin: dict[str, Any]) -> tuple[native.Bank, dict[str, Any]]:
    """Returns a connection, and `origin` with the address, cluster and namespace that it has."""
    address, credentials = origin["address"], origin["credentials"]
    if not credentials.is_saved:
        connection, origin = _dial(origin, address, credentials)
        if credentials != ANONYMOUS:
            _given[address] = credentials
        return connection, origin
    if address in _given:
        return _dial(origin, address, _given[address])
    own = _address_in_environment()
    if address == own:
        return _dial(origin, address, credentials)
    try:
        connection, reached = _dial(origin, address, credentials.without_secrets())
    except UnauthenticatedError as error:
        if own is None:
            raise UnauthenticatedError(
                f"{error}. No token or certificate was sent, because that address was read from a "
                "saved model or handle. Call rowbank.connect() first, or set ROWBANK_SERVER"
            ) from None
        return _dial(origin, own, Credentials())
    return connection, reached | {"credentials": credentials}


def _dial(
    origin: dict[str, Any], address: str, credentials: Credentials
) -> tuple[native.Bank, dict[str, Any]]:
    connection = native.Bank(
        address,
        origin["timeout"],
        origin["wire_dtype"],
        credentials.tls,
        credentials.overrides(),
        namespace_of(origin),
    )
    reached = {"address": address, "credentials": credentials, "cluster": connection.cluster_id()}
    origin = origin | reached | {"namespace": connection.namespace_name()}
    if origin["namespace"] == DEFAULT_NAMESPACE:
        del origin["namespace"]
    return connection, origin


def _address_in_environment() -> str | None:
    return os.environ.get("ROWBANK_SERVER") or None
