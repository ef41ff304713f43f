"""The commands that need a policy file and no cluster."""

import click

from reconciler.cli.policy_file import load_policy_file, read_policy_bytes
from reconciler.policy import load
from reconciler.policy.errors import PolicyError


@click.command()
@click.argument("file")
def check(file: str) -> None:
    """Validate a policy, and list what it runs."""
    try:
        policy, warnings = load_policy_file(file)
    except PolicyError as error:
        raise click.ClickException(str(error)) from None
    _warn(warnings)
    count = len(policy.instances)
    click.echo(f"The policy is valid. It runs {count} strategy instance{'' if count == 1 else 's'}.")
    for instance in policy.instances:
        which = f" (id {instance.id!r})" if instance.id else ""
        click.echo(f"  {instance.strategy.name}{which} in profile {instance.profile.name!r}")


@click.command()
@click.argument("file")
def convert(file: str) -> None:
    """Print a v1alpha1 policy as v1alpha2."""
    try:
        text, warnings = load.convert(read_policy_bytes(file), file)
    except PolicyError as error:
        raise click.ClickException(str(error)) from None
    _warn(warnings)
    click.echo(text, nl=False)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
