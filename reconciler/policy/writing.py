"""Writes YAML that Kubernetes reads back unchanged."""

from typing import Any

import yaml

from reconciler.policy.values import is_plain_text


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that writes no aliases, and quotes what Kubernetes would not read as text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        # PyYAML would leave `y` and `1e3` bare, which Kubernetes reads as a boolean and a number.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain_text(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def write_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False)
