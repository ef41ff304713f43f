"""The server's TLS: a generated certificate, or files that are read again when they change."""

import ssl
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
import structlog

from reconciler.kube.tls import as_file
from reconciler.model.errors import UserError

log = structlog.get_logger()

# This maps Go's names to OpenSSL's. TLS 1.3 suites are always on, and RC4 and 3DES never, so they have none.
CIPHER_SUITES: dict[str, str | None] = {
    **{
        f"TLS_ECDHE_{key}_WITH_{go}": f"ECDHE-{key}-{openssl}"
        for key in ("ECDSA", "RSA")
        for go, openssl in (
            ("AES_128_CBC_SHA", "AES128-SHA"),
            ("AES_256_CBC_SHA", "AES256-SHA"),
            ("AES_128_CBC_SHA256", "AES128-SHA256"),
            ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
            ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
            ("CHACHA20_POLY1305", "CHACHA20-POLY1305"),
            ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
        )
    },
    "TLS_RSA_WITH_AES_128_CBC_SHA": "AES128-SHA",
    "TLS_RSA_WITH_AES_256_CBC_SHA": "AES256-SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256": "AES128-SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256": "AES128-GCM-SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384": "AES256-GCM-SHA384",
    "TLS_AES_128_GCM_SHA256": None,
    "TLS_AES_256_GCM_SHA384": None,
    "TLS_CHACHA20_POLY1305_SHA256": None,
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA": None,
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA": None,
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA": None,
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA": None,
    "TLS_RSA_WITH_RC4_128_SHA": None,
}

# Python can restrict a server to one curve but not to several, so the first allowed of these is used.
CURVES = {23: "prime256v1", 29: "X25519", 24: "secp384r1", 25: "secp521r1"}


@dataclass(frozen=True)
class KeyPair:
    """The files of a certificate and its key, and the host names that it is for."""

    cert: Path
    key: Path
    names: tuple[str, ...] = ()  # If this is empty, the names in the certificate count.


@dataclass(frozen=True)
class TlsSettings:
    """The certificates and protocol settings of the HTTPS server."""

    default: KeyPair | None = None
    named: tuple[KeyPair, ...] = ()
    cipher_suites: tuple[str, ...] = ()
    curve: str | None = None
    require_tls13: bool = False


def server_context(settings: TlsSettings) -> ssl.SSLContext:
    """The server's context. Without a default certificate, it needs `generate_certificate` before its use."""
    default = _Files(settings.default, settings) if settings.default else None
    # Names that were spelt out win over those found in a certificate.
    named = [_Files(pair, settings) for pair in sorted(settings.named, key=lambda pair: not pair.names)]

    def choose(connection: ssl.SSLSocket | ssl.SSLObject, host: str | None, _: object) -> None:
        host = (host or "").lower()
        wanted = (host, "*." + host.partition(".")[2])
        files = next((files for name in wanted for files in named if name in files.names), default)
        if files:
            connection.context = files.current()

    context = default.current() if default else _bare_context(settings)
    context.sni_callback = choose
    return context


def _bare_context(settings: TlsSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ciphers = ":".join(filter(None, (CIPHER_SUITES[suite] for suite in settings.cipher_suites)))
    only_tls13 = settings.require_tls13 or (settings.cipher_suites and not ciphers)
    context.minimum_version = ssl.TLSVersion.TLSv1_3 if only_tls13 else ssl.TLSVersion.TLSv1_2
    if ciphers:
        context.set_ciphers(ciphers)
    if settings.curve:
        context.set_ecdh_curve(settings.curve)
    return context


class _Files:
    """A certificate and key on disk. A rotation that cannot be read leaves the last good pair in use."""

    def __init__(self, pair: KeyPair, settings: TlsSettings) -> None:
        self._pair = pair
        self._settings = settings
        self._seen = self._stamp()
        self._context, self.names = self._load()

    def current(self) -> ssl.SSLContext:
        if (stamp := self._stamp()) != self._seen:
            self._seen = stamp
            try:
                self._context, self.names = self._load()
            except UserError as error:
                log.warning("Keeping the previous certificate", why=str(error))
        return self._context

    def _stamp(self) -> list[tuple[int, int, int]]:
        try:
            stats = self._pair.cert.stat(), self._pair.key.stat()
        except OSError:
            return []
        return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]

    def _load(self) -> tuple[ssl.SSLContext, tuple[str, ...]]:
        cert, key = self._pair.cert, self._pair.key
        context = _bare_context(self._settings)
        try:
            names = _names_in(cert.read_bytes())
            key.open("rb").close()  # OpenSSL's own error does not name the file.
            # With no password, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(cert, key, password="")
            return context, self._pair.names or names
        except ssl.SSLError:
            raise UserError(f"{key} is not the unencrypted PEM key of {cert}") from None
        except OSError as error:
            raise UserError(f"cannot read {error.filename or cert}: {error.strerror}") from None
        except ValueError:
            raise UserError(f"{cert} is not a PEM certificate") from None


def _names_in(pem: bytes) -> tuple[str, ...]:
    """Return the host names in a certificate, or raise ValueError."""
    from cryptography import x509  # It is large, and most installations have no certificate files.

    certificate = x509.load_pem_x509_certificate(pem)
    names = [str(name.value) for name in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += extension.value.get_values_for_type(x509.DNSName)
    return tuple(name.lower() for name in names)


async def generate_certificate(context: ssl.SSLContext, settings: TlsSettings) -> None:
    """Give the context a new self-signed certificate."""
    # An RSA key is slow to make, but a list of suites written for upstream's generated key needs one.
    needs_rsa = any("_RSA_" in suite for suite in settings.cipher_suites) or settings.curve
    # It runs by its path and with -P, so that nothing is imported from the working directory.
    program = [sys.executable, "-P", str(Path(__file__).with_name("self_signed.py"))]
    if needs_rsa:
        program.append("rsa")
    try:
        with anyio.fail_after(120):
            made = await anyio.run_process(program)
    except (OSError, subprocess.SubprocessError) as error:
        why = (getattr(error, "stderr", None) or b"").decode()[-300:] or repr(error)
        raise UserError(f"cannot generate a certificate: {why}") from None
    with as_file(made.stdout) as path:
        context.load_cert_chain(path)
