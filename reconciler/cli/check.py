"""The commands that need a policy file and no cluster."""

import click
import yaml

from reconciler.cli.terminal import counted, printable, write
from reconciler.offline.documents import read_documents
from reconciler.policy import load
from reconciler.policy.errors import PolicyError, TeamPolicyFile
from reconciler.policy.file import read_policy_bytes
from reconciler.policy.policy import Policy
from reconciler.policy.resources import merge_resources


@click.command()
@click.argument("file")
def check(file: str) -> None:
    """Validate a policy, and list what it runs.

    FILE is the controller's policy, or a team's DeschedulingPolicy resources.
    """
    try:
        data = read_policy_bytes(file)
        try:
            policy, warnings = load.load_policy(data, file)
        except TeamPolicyFile:
            policy, warnings = _load_resources(data, file)
    except PolicyError as error:
        raise click.ClickException(str(error)) from None
    _warn(warnings)
    write(f"The policy is valid. It runs {counted(len(policy.instances), 'strategy instance')}.")
    for instance in policy.instances:
        which = f" (id {instance.id!r})" if instance.id else ""
        write(
            f"  {instance.strategy.name}{which} in profile {instance.profile.name!r}{instance.profile.brakes}"
        )
    if policy.settings.paused:
        write("The whole policy is paused.")


@click.command()
@click.argument("file")
def convert(file: str) -> None:
    """Print a v1alpha1 policy as v1alpha2."""
    try:
        text, warnings = load.convert(read_policy_bytes(file), file)
    except PolicyError as error:
        raise click.ClickException(str(error)) from None
    _warn(warnings)
    write(text.removesuffix("\n"))


def _load_resources(data: bytes, file: str) -> load.Loaded:
    """Judges them as the controller would, in a cluster that has no others."""
    try:
        documents = read_documents(data)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise PolicyError(printable(f"{file}: {' '.join(str(error).split())}")) from None
    resources = [
        item
        for each in documents
        if isinstance(each, dict)
        for item in (each["items"] if each.get("kind") == "List" else [each])
    ]
    names = []
    for place, resource in enumerate(resources):
        written = resource.get("metadata")
        metadata = written if isinstance(written, dict) else {}
        names.append(metadata.get("name") or f"resource {place + 1}")
        resource["metadata"] = {**metadata, "uid": str(place)}  # Verdicts come by UID.
    policy, verdicts = merge_resources(Policy(), resources)
    errors: list[str] = []
    warnings: list[str] = []
    for uid, verdict in verdicts.items():
        lines = [printable(f"{file}: {names[int(uid)]}: {line}") for line in verdict.message.splitlines()]
        if verdict.accepted:
            warnings += lines[1:]
        else:
            errors += lines
    if errors:
        raise PolicyError("\n".join(errors))
    return load.Loaded(policy, warnings)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
