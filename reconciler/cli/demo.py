"""`reconciler demo`."""

import click


@click.command()
@click.option("--keep", is_flag=True, help="Leave the cluster and the controller running until Ctrl-C.")
def demo(keep: bool) -> None:
    """Run the controller on a throw-away cluster and show it reacting."""
    from reconciler.sandbox import SandboxError
    from reconciler.sandbox.demo import run

    try:
        run(keep=keep)
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
