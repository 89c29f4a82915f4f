"""Policies behind a server that speaks openpi's protocol."""

from urllib.parse import urlsplit

API_KEY_VARIABLE = "OPENPI_API_KEY"


def is_server(reference: str) -> bool:
    return reference.lower().startswith(("ws://", "wss://"))


def check_addresses(references: tuple[str, ...]) -> tuple[str, ...]:
    """A plan is stored and printed, so no address in it may hold a secret."""
    for reference in references:
        if "://" in reference and set(reference) & set("@?#"):
            raise ValueError(
                "a server's address is stored with the run, so it may hold no user name, password "
                f"or query; put an API key in the environment variable {API_KEY_VARIABLE}"
            )
        if "://" in reference and not (is_server(reference) and urlsplit(reference).hostname):
            raise ValueError(f"write a server's address as ws://HOST:PORT, not {reference!r}")
    return references
