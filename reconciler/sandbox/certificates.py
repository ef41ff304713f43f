"""A private certificate authority for one sandbox."""

from pathlib import Path

from reconciler.sandbox.errors import EXTRA, SandboxError


class Authority:
    """A certificate authority that writes ca.crt into a directory, and issues certificates beside it."""

    def __init__(self, directory: Path) -> None:
        try:
            import trustme
        except ImportError as error:
            raise SandboxError(f"The sandbox needs {EXTRA}") from error
        self._directory, self._authority = directory, trustme.CA()
        self.file = directory / "ca.crt"
        self._authority.cert_pem.write_to_path(self.file)

    def issue(self, name: str) -> tuple[Path, Path]:
        """Certificate and key files, good for a client called `name` or for a server on loopback."""
        issued = self._authority.issue_cert("localhost", "127.0.0.1", common_name=name)
        certificate, key = self._directory / f"{name}.crt", self._directory / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return certificate, key
