"""Merges the files of KUBECONFIG.

The only module that imports kubernetes-asyncio. That loads all its models, so import this one late.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigMerger


class Merged(KubeConfigMerger):
    """The entries of files that have been read already. The first to use a name wins."""

    def __init__(self, documents: Mapping[Path, Mapping[str, Any]], sections: Iterable[str]) -> None:
        self.sections: dict[str, list[Any]] = {name: [] for name in sections}
        self.config_merged = ConfigNode("KUBECONFIG", self.sections)
        for file, document in documents.items():
            for name in self.sections:
                self._merge(name, document.get(name) or [], str(file))
