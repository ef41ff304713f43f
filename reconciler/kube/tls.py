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
    """The authorities that a client trusts, and its own certificate."""

    authority: bytes | None = None  # It is in PEM. None means the system's authorities.
    client: KeyPair | None = None
    verify: bool = True

    def context(self) -> ssl.SSLContext:
        """Build the context. Raises ValueError, which names the part that is unusable."""
        # From Python 3.13, create_default_context refuses certificates that older clusters issued.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate may be the authority.
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            _load_authority(context, self.authority)
        if self.client:
            _load_key_pair(context, self.client)
        return context


def _load_authority(context: ssl.SSLContext, authority: bytes) -> None:
    try:
        # Only the comments of a bundle can be other than ASCII.
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise ValueError("the certificate authority is not a list of PEM certificates") from None


def _load_key_pair(context: ssl.SSLContext, client: KeyPair) -> None:
    def refuse_to_prompt() -> str:
        raise ValueError("the client key is encrypted; give one that has no password")

    try:
        with as_file(client.certificate) as certificate, as_file(client.key) as key:
            context.load_cert_chain(certificate, key, refuse_to_prompt)
    except ssl.SSLError as error:
        cause = f" ({error.reason})" if error.reason else ""
        raise ValueError(f"the client certificate and key are not a usable PEM pair{cause}") from None


@contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """Yield a path to the content, as `ssl` needs. The file is in no folder, and on Linux on no disk."""
    in_memory = hasattr(os, "memfd_create")
    with open(os.memfd_create("pem"), "w+b") if in_memory else tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
