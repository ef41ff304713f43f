"""Turns parsed flags into settings, and refuses the combinations that cannot work."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from reconciler.cli.flags import DEFAULT_BURST, DEFAULT_QPS, IGNORED
from reconciler.controller.options import RunOptions
from reconciler.engine.options import EngineOptions
from reconciler.kube.client import Connection
from reconciler.kube.lease import LeaseSettings
from reconciler.server.https import Serving
from reconciler.server.tls import CIPHER_SUITES, CURVES, KeyPair, TlsSettings
from reconciler.server.tracing import TraceSettings

Flags = Mapping[str, Any]

DEFAULT_INTERVAL = 300.0
# client-go stretches each retry by up to this factor.
_RETRY_JITTER = 1.2
_OLD_TLS = ("VersionTLS10", "VersionTLS11")


def run_options_from(flags: Flags, *, upstream_defaults: bool) -> RunOptions:
    """The controller's settings. Raises click.UsageError, naming the flag."""
    if flags["policy_config_file"] is None:
        raise click.UsageError("--policy-config-file is empty.")
    interval = flags["descheduling_interval"]
    once = flags["once"] or interval == 0 or (interval is None and upstream_defaults)
    if flags["leader_elect"]:
        _check_election(flags, once)
    if flags["status_port"] and flags["status_port"] == flags["secure_port"]:
        raise click.UsageError("--status-port and --secure-port must differ.")
    gates = {name: on for given in flags["feature_gates"] for name, on in given.items()}
    return RunOptions(
        policy_file=flags["policy_config_file"],
        engine=EngineOptions(
            window=interval or DEFAULT_INTERVAL,
            one_pass=once,
            dry_run=flags["dry_run"],
            lease_namespace=flags["leader_elect_resource_namespace"],
            installation=f"{flags['leader_elect_resource_namespace']}/{flags['leader_elect_resource_name']}",
            background_evictions=gates.get("EvictionsInBackground", gates.get("AllAlpha", False)),
        ),
        connection=connection_from(flags),
        # A dry run that won the Lease would stop the replica that really evicts.
        elect=flags["leader_elect"] and not flags["dry_run"],
        lease=_lease(flags),
        serving=Serving(
            address=flags["bind_address"],
            port=flags["secure_port"],
            metrics=not flags["disable_metrics"],
            share_port=flags["permit_port_sharing"],
            tls=_tls(flags),
        ),
        tracing=TraceSettings(
            endpoint=flags["otel_collector_endpoint"] or None,
            ca_file=flags["otel_transport_ca_cert"],
            service_name=flags["otel_service_name"] or "descheduler",
            service_namespace=flags["otel_trace_namespace"] or None,
            sample_rate=min(max(flags["otel_sample_rate"], 0.0), 1.0),
            optional=flags["otel_fallback_no_op_on_error"],
        ),
        status_port=flags["status_port"],
        warnings=_warnings(flags),
    )


def connection_from(flags: Flags) -> Connection:
    # As in client-go, zero asks for the default and a negative rate for no limit.
    return Connection(
        kubeconfig=flags["kubeconfig"] or None,
        context=flags["context"] or None,
        qps=flags["client_connection_qps"] or DEFAULT_QPS,
        burst=flags["client_connection_burst"] or DEFAULT_BURST,
    )


def _check_election(flags: Flags, once: bool) -> None:
    if once:
        raise click.UsageError("--leader-elect needs a --descheduling-interval above zero, and no --once.")
    if flags["leader_elect_resource_lock"] != "leases":
        raise click.UsageError("--leader-elect-resource-lock must be leases.")
    duration = flags["leader_elect_lease_duration"]
    deadline = flags["leader_elect_renew_deadline"]
    retry = flags["leader_elect_retry_period"]
    if retry == 0:
        raise click.UsageError("--leader-elect-retry-period must be above zero.")
    if deadline <= retry * _RETRY_JITTER:
        raise click.UsageError(
            f"--leader-elect-renew-deadline ({deadline:g}s) must be longer than "
            f"{_RETRY_JITTER} times --leader-elect-retry-period ({retry:g}s)."
        )
    if duration <= deadline:
        raise click.UsageError(
            f"--leader-elect-lease-duration ({duration:g}s) must be longer than "
            f"--leader-elect-renew-deadline ({deadline:g}s)."
        )


def _lease(flags: Flags) -> LeaseSettings:
    return LeaseSettings(
        name=flags["leader_elect_resource_name"],
        namespace=flags["leader_elect_resource_namespace"],
        duration=flags["leader_elect_lease_duration"],
        renew_deadline=flags["leader_elect_renew_deadline"],
        retry_period=flags["leader_elect_retry_period"],
    )


def _items(lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(item.strip() for text in lists for item in text.split(",") if item.strip())


def _named_pair(text: str) -> KeyPair:
    files, colon, hosts = text.partition(":")
    paths, names = _items([files]), _items([hosts.lower()])
    if len(paths) != 2 or (colon and not names):
        raise click.UsageError(f"--tls-sni-cert-key: {text!r} is not CERT,KEY or CERT,KEY:NAME,NAME.")
    return KeyPair(Path(paths[0]), Path(paths[1]), names)


def _tls(flags: Flags) -> TlsSettings:
    cert, key = flags["tls_cert_file"], flags["tls_private_key_file"]
    if (cert is None) != (key is None):
        raise click.UsageError("--tls-cert-file and --tls-private-key-file go together.")
    version = flags["tls_min_version"] or "VersionTLS12"
    if version not in (*_OLD_TLS, "VersionTLS12", "VersionTLS13"):
        raise click.UsageError(f"--tls-min-version: {version!r} is not VersionTLS12 or VersionTLS13.")
    suites = _items(flags["tls_cipher_suites"])
    for suite in suites:
        if suite not in CIPHER_SUITES:
            raise click.UsageError(f"--tls-cipher-suites: {suite!r} is not a known cipher suite.")
    curves = _items(flags["tls_curve_preferences"])
    curve = next((name for number, name in CURVES.items() if str(number) in curves), None)
    if not all(number.isdecimal() for number in curves) or (curves and curve is None):
        raise click.UsageError(
            f"--tls-curve-preferences takes numbers, and needs one of {', '.join(map(str, CURVES))}."
        )
    return TlsSettings(
        default=KeyPair(cert, key) if cert else None,
        named=tuple(map(_named_pair, flags["tls_sni_cert_key"])),
        cipher_suites=suites,
        curve=curve,
        require_tls13=version == "VersionTLS13",
    )


def _warnings(flags: Flags) -> list[str]:
    warnings = []
    for name, (_, why) in IGNORED.items():
        value = flags[name.removeprefix("--").replace("-", "_")]
        if value is not None and value is not False:
            warnings.append(f"{name} has no effect: {why}")
    if flags["leader_elect"] and flags["dry_run"]:
        warnings.append("--leader-elect has no effect: a dry run never takes the Lease")
    if flags["tls_min_version"] in _OLD_TLS:
        warnings.append("--tls-min-version has no effect: nothing older than TLS 1.2 is served")
    return warnings
