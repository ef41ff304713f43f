"""`plan` and `explain` in this process, on a policy and objects given as plain data."""

import json
import logging
from contextlib import contextmanager

import structlog
from click.testing import CliRunner

from reconciler.cli.main import reconciler
from reconciler.model.durations import show_time
from reconciler.testing import objects
from reconciler.testing.objects import START


@contextmanager
def logging_restored():
    """A command sets up logging for the whole process."""
    config, root = structlog.get_config(), logging.getLogger()
    handlers, level = root.handlers[:], root.level
    try:
        yield
    finally:
        structlog.configure(**config)
        logging.captureWarnings(False)
        root.handlers[:] = handlers
        root.setLevel(level)


def invoke(*args, env=None):
    with logging_restored():
        return CliRunner().invoke(
            reconciler, list(map(str, args)), env=env, catch_exceptions=False, prog_name="reconciler"
        )


def text_of(*args):
    done = invoke(*args)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def json_of(*args):
    return json.loads(text_of(*args, "--output=json"))


def policy_flag(folder, policy):
    file = folder / "policy.yaml"
    file.write_text(policy if isinstance(policy, str) else json.dumps(policy))
    return f"--policy-config-file={file}"


def input_flags(folder, policy, *items):
    """The flags that read this policy and a snapshot of these objects, at START."""
    file = folder / "snapshot.json"
    file.write_text(json.dumps({"kind": "List", "items": [objects.namespace("default"), *items]}))
    return policy_flag(folder, policy), f"--snapshot={file}", f"--now={show_time(START)}"
