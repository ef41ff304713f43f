"""TLS contexts for clients, from certificates that are held in memory."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class KeyPair:
    """A client's certificate chain and its private key, in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Tls:
    """Whom to trust, and what to show."""

    authority: bytes | None = None  # PEM; None means the system's authorities
    client: KeyPair | None = None
    verify: bool = True

    def context(self) -> ssl.SSLContext:
        """Raises ValueError, naming the part that is unusable."""
        # Not create_default_context: from Python 3.13 it refuses certificates that older clusters issued.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate may be the authority.
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            _trust(context, self.authority)
        if self.client:
            _show(context, self.client)
        return context


def _trust(context: ssl.SSLContext, authority: bytes) -> None:
    try:
        # Only the comments of a bundle can be other than ASCII.
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise ValueError("the certificate authority is not a list of PEM certificates") from None


def _show(context: ssl.SSLContext, client: KeyPair) -> None:
    def refuse_to_prompt() -> str:
        raise ValueError("the client key is encrypted; give one that has no password")

    try:
        with _as_file(client.certificate) as certificate, _as_file(client.key) as key:
            context.load_cert_chain(certificate, key, refuse_to_prompt)
    except ssl.SSLError as error:
        cause = f" ({error.reason})" if error.reason else ""
        raise ValueError(f"the client certificate and key are not a usable PEM pair{cause}") from None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` takes keys only by path. This file is in no folder, and on Linux on no disk."""
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("pem"), "w+b") if in_memory else tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
