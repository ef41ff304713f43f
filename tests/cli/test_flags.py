import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from reconciler.cli.flags import IGNORED, GoCommand
from reconciler.cli.options import run_options_from
from reconciler.server.tls import KeyPair
from tests.deploy.rendered import run_command


def flags(line):
    return run_command.make_context("run", ["--policy-config-file=p.yaml", *shlex.split(line)]).params


def options(line="", upstream_defaults=False):
    return run_options_from(flags(line), upstream_defaults=upstream_defaults)


@pytest.mark.parametrize("line", ["--v 3", "--v=3", "-v 3", "-v=3", "-v3", "-v=1 --v=3"])
def test_verbosity_in_every_spelling(line):
    assert flags(line)["verbosity"] == 3


@pytest.mark.parametrize(
    ("line", "dry"),
    [
        ("", False),
        ("--dry-run", True),
        ("--dry_run", True),
        *((f"--dry-run={word}", True) for word in ("1", "t", "T", "true", "TRUE", "True")),
        *((f"--dry-run={word}", False) for word in ("0", "f", "F", "false", "FALSE", "False")),
        ("--dry-run --dry-run=false", False),
        ("--dry-run=false --dry-run", True),
        ("--dry-run --v 3", True),
        ("--context --dry-run", False),
    ],
)
def test_switches_read_as_in_go(line, dry):
    assert options(line).engine.dry_run is dry


def test_switch_leaves_an_argument_alone():
    command = GoCommand(
        "explain", params=[click.Option(["--no-guards"], is_flag=True), click.Argument(["pod"])]
    )
    assert command.make_context("", ["--no-guards", "a_b=c"]).params == {"no_guards": True, "pod": "a_b=c"}
    assert command.make_context("", ["--", "--no_guards"]).params == {
        "no_guards": False,
        "pod": "--no_guards",
    }


@pytest.mark.parametrize(
    ("line", "upstream", "once", "interval"),
    [
        ("", False, False, 300),
        ("", True, True, 300),
        ("--once", False, True, 300),
        ("--descheduling-interval=0", False, True, 300),
        ("--descheduling-interval 1h30m", True, False, 5400),
        ("--descheduling_interval=10s --once", True, True, 10),
    ],
)
def test_one_pass_or_a_window(line, upstream, once, interval):
    parsed = options(line, upstream)
    assert (parsed.engine.one_pass, parsed.engine.window) == (once, interval)


def test_defaults_are_upstreams():
    parsed = options()
    lease = parsed.lease
    assert (lease.namespace, lease.name) == ("kube-system", "descheduler")
    assert (lease.duration, lease.renew_deadline, lease.retry_period) == (137, 107, 26)
    assert (parsed.serving.address, parsed.serving.port, parsed.serving.metrics) == ("0.0.0.0", 10258, True)
    assert not (parsed.elect or parsed.engine.background_evictions or parsed.status_port or parsed.warnings)
    assert parsed.tracing.endpoint is None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--kubeconfig=", (None, None, 200, 200)),
        ("--client-connection-kubeconfig=a_b --context=c", ("a_b", "c", 200, 200)),
        ("--client-connection-qps=0 --client-connection-burst=0", (None, None, 200, 200)),
        ("--client-connection-qps=2.5 --client-connection-burst=7", (None, None, 2.5, 7)),
        ("--client-connection-qps -1", (None, None, -1, 200)),
    ],
)
def test_connection(line, expected):
    connection = options(line).connection
    assert (connection.kubeconfig, connection.context, connection.qps, connection.burst) == expected


@pytest.mark.parametrize(
    ("line", "on"),
    [
        ("--feature-gates=EvictionsInBackground=true", True),
        ("--feature-gates=AllAlpha=true", True),
        ("--feature-gates=AllBeta=true", False),
        ("--feature-gates 'EvictionsInBackground = false, AllAlpha=true,'", False),
        ("--feature-gates=EvictionsInBackground=true --feature-gates=AllBeta=false", True),
    ],
)
def test_feature_gates(line, on):
    assert options(line).engine.background_evictions is on


def test_dry_run_never_takes_the_lease():
    assert options("--leader-elect").elect
    dry = options("--leader-elect --dry-run")
    assert not dry.elect
    assert dry.warnings == ["--leader-elect has no effect: a dry run never takes the Lease"]


def test_each_meaningless_flag_warns_once():
    given = " ".join(name if how.get("is_flag") else f"{name}=0" for name, (how, _) in IGNORED.items())
    assert [warning.split()[0] for warning in options(f"{given} {given}").warnings] == list(IGNORED)


def test_tls_flags():
    tls = options(
        "--tls-cert-file=c --tls-private-key-file=k --tls-sni-cert-key=a,b "
        "--tls-sni-cert-key=d,e:*.X.io,x.io "
        "--tls-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_CBC_SHA "
        "--tls-curve-preferences=4588,24,29 --tls-min-version=VersionTLS13"
    ).serving.tls
    assert tls.default == KeyPair(Path("c"), Path("k"))
    assert tls.named == (KeyPair(Path("a"), Path("b")), KeyPair(Path("d"), Path("e"), ("*.x.io", "x.io")))
    assert tls.cipher_suites == ("TLS_AES_128_GCM_SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA")
    assert (tls.curve, tls.require_tls13) == ("X25519", True)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--dry-run false", "--dry-run=false"),
        ("--dry-run 0", "extra argument"),
        ("--dry-run=no", "neither true nor false"),
        ("--dry-run=", "neither true nor false"),
        ("--dryrun", "--dry-run"),
        ("--context", "needs a value"),
        ("--policy-config-file=", "is empty"),
        ("--descheduling-interval=5", "--descheduling-interval"),
        ("--descheduling-interval=-5m", "negative"),
        ("--feature-gates=Other=true", "not one of"),
        ("--feature-gates=AllAlpha", "AllAlpha=true"),
        ("--bind-address=localhost", "not an IP address"),
        ("--secure-port=70000", "--secure-port"),
        ("--status-port=10258", "must differ"),
        ("--client-connection-qps=nan", "not a number"),
        ("-v=-1", "--v"),
        ("--logging-format=xml", "json"),
        ("--leader-elect --once", "needs a --descheduling-interval"),
        ("--leader-elect --dry-run --descheduling-interval=0", "needs a --descheduling-interval"),
        ("--leader-elect --leader-elect-resource-lock=endpoints", "must be leases"),
        ("--leader-elect --leader-elect-lease-duration=107s", "lease-duration (107s) must be longer"),
        ("--leader-elect --leader-elect-renew-deadline=30s", "renew-deadline (30s) must be longer"),
        ("--leader-elect --leader-elect-retry-period=0s", "above zero"),
        ("--leader-elect-resource-name=a/b", "cannot name a Lease"),
        ("--leader-elect-resource-namespace=", "cannot name a namespace"),
        ("--tls-cert-file=c", "go together"),
        ("--tls-sni-cert-key=c", "CERT,KEY"),
        ("--tls-min-version=1.3", "VersionTLS13"),
        ("--tls-cipher-suites=FAST", "not a known cipher suite"),
        ("--tls-curve-preferences=4588", "needs one of"),
    ],
)
def test_mistake_is_a_usage_error_that_names_the_cause(line, says):
    with pytest.raises(click.UsageError) as error:
        options(line)
    assert says in error.value.format_message()


def test_flags_and_logs_import_no_network_library():
    code = "import sys, reconciler.cli.flags, reconciler.cli.logs; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "click" in loaded
    assert not loaded & {"aiohttp", "kubernetes_asyncio", "opentelemetry", "grpc", "cryptography"}


def test_only_a_running_sandbox_loads_its_libraries():
    modules = "reconciler.testing, reconciler.cli.run, reconciler.cli.plan, reconciler.cli.check"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "reconciler.sandbox" in loaded
    assert not loaded & {"kubernetes_asyncio", "trustme"}


def test_docs_give_every_flag_and_its_default():
    documented = {}
    for row in (Path(__file__).parents[2] / "docs/flags.md").read_text().splitlines():
        if row.startswith("| `-"):
            names, default = row.split("|")[1:3]
            documented[tuple(re.findall(r"`(.+?)`", names))] = default.strip()
    assert documented.keys() == {tuple(param.opts) for param in run_command.params}
    for param in run_command.params:
        if type(param.default) in (str, int):
            assert documented[tuple(param.opts)] == f"`{param.default}`"
