"""Reads one context of a kubeconfig: its cluster and its user."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from reconciler.kube.errors import ConnectError
from reconciler.wire.documents import DocumentError, YamlReader, decode, value_of

_SECTIONS = ("clusters", "contexts", "users")


def _in_folder(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", path)


def _command_in_folder(command: str, info: ValidationInfo) -> str:
    """Resolve a relative path. A bare name stays as it is, to be looked up in PATH."""
    return str(_in_folder(Path(command), info)) if "/" in command else command


def _decoded(text: bytes) -> bytes:
    return base64.b64decode(b"".join(text.split()), validate=True)


_File = Annotated[Path, AfterValidator(_in_folder)]
Base64 = Annotated[bytes, AfterValidator(_decoded)]


class Entry(BaseModel):
    """Settings that may hold secrets. As in Go, null and "" mean unset, and unknown keys are ignored."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-")
    )

    @classmethod
    def read(cls, raw: object, what: str, folder: Path | None = None) -> Self:
        """Read an entry whose paths start at `folder`. A ValueError names keys, and never a value."""
        try:
            return cls.model_validate(raw, context=folder)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            message = "Input should be a mapping" if fault["type"] == "model_type" else fault["msg"]
            raise ValueError(": ".join(filter(None, (what, key, message)))) from None

    @model_validator(mode="before")
    @classmethod
    def _without_unset(cls, raw: object) -> object:
        if not isinstance(raw, dict):
            return raw
        return {key: value for key, value in raw.items() if value not in (None, "")}

    def __repr_args__(self) -> tuple[()]:
        return ()


class Extension(Entry):
    """Settings of a cluster that are meant for another program."""

    name: str = ""
    extension: Any = None


class Cluster(Entry):
    """The address of an API server, and how to verify its certificate."""

    server: str = ""
    certificate_authority: _File | None = None
    certificate_authority_data: Base64 | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    def authority(self) -> bytes | None:
        return data_or_file(self.certificate_authority_data, self.certificate_authority)


class Variable(Entry):
    """An environment variable of a plugin."""

    name: str
    value: str = ""


class Exec(Entry):
    """A program that prints credentials."""

    command: Annotated[str, AfterValidator(_command_in_folder)]
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = Field(alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field(
        "IfAvailable", alias="interactiveMode"
    )
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")


class AuthProvider(Entry):
    """A way to log in that is built into client-go."""

    name: str
    config: dict[str, Any] = {}


class User(Entry):
    """A user's credentials, and whom it impersonates."""

    token: str = ""
    token_file: _File | None = Field(None, alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: _File | None = None
    client_certificate_data: Base64 | None = None
    client_key: _File | None = None
    client_key_data: Base64 | None = None
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(Entry):
    """The names of a cluster, a user and a namespace."""

    cluster: str = ""
    user: str = ""
    namespace: str = "default"


@dataclass(frozen=True)
class Selection:
    """The cluster and the user of one context."""

    cluster: Cluster
    user: User
    user_name: str
    user_file: Path
    namespace: str = "default"


def select(name: str, files: Sequence[Path], context: str | None) -> Selection:
    """Find a context in the files. Raises ConnectError for a bad file, and ValueError for a bad entry."""
    documents = {file: document for file in files if file.exists() and (document := read_document(file))}
    if not documents:
        lack = "does not hold clusters, contexts and users"
        if not any(file.exists() for file in files):
            lack = "does not exist; name one with --kubeconfig"
        raise ConnectError(f"{name} {lack}")

    def entries(section: str) -> list[tuple[Path, Any]]:
        return [
            (file, entry) for file, document in documents.items() for entry in document.get(section) or ()
        ]

    def find(kind: str, wanted: str | None) -> tuple[object, str, Path]:
        """Return the first entry with this name, as kubectl does."""
        what = f'{kind} "{wanted}"'
        for file, entry in entries(f"{kind}s"):
            if entry["name"] == wanted:
                return entry.get(kind) or {}, what, file.absolute()
        return {}, what, Path()

    current = (document.get("current-context") for document in documents.values())
    context = context or next(filter(None, current), None)
    contexts = [entry["name"] for _, entry in entries("contexts")]
    if context not in contexts:
        known = ", ".join(dict.fromkeys(map(str, contexts))) or "none"
        lack = f'no context "{context}"' if context else "no current context"
        raise ConnectError(f"{name} has {lack}; its contexts are: {known}")
    names = _Context.read(*find("context", context))
    raw, what, file = find("cluster", names.cluster)
    cluster = Cluster.read(raw, what, file.parent)
    if not cluster.server:
        raise ConnectError(f"{name} gives no server for {what}")
    raw, what, file = find("user", names.user)
    return Selection(cluster, User.read(raw, what, file.parent), names.user, file, names.namespace)


def read_document(file: Path) -> dict[str, Any]:
    """Read one file, and check that its entries all have names. Raises ConnectError."""
    try:
        root = next(YamlReader(decode(file.read_bytes())).documents(), None)
        document = (root and value_of(root, unique_keys=False)) or {}
    except OSError as error:
        raise ConnectError(f"cannot read kubeconfig {file}: {error.strerror}") from None
    except DocumentError as error:  # Its message may quote a credential.
        raise ConnectError(f"kubeconfig {file} is not valid YAML (line {error.line})") from None
    if not isinstance(document, dict) or not all(_is_named_list(document.get(key)) for key in _SECTIONS):
        raise ConnectError(f"kubeconfig {file} does not hold clusters, contexts and users, each with a name")
    return document


def data_or_file(data: bytes | None, file: Path | None) -> bytes | None:
    return data or (file.read_bytes() if file else None)


def _is_named_list(section: object) -> bool:
    if not isinstance(section, list):
        return not section
    return all(isinstance(entry, dict) and "name" in entry for entry in section)
