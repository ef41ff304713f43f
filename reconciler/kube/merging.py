"""Merges the files of KUBECONFIG.

The only module that imports kubernetes-asyncio. That loads all its models, so import this one late.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kubernetes_asyncio.config.kube_config import KubeConfigMerger


def merge(files: Iterable[Path], sections: Iterable[str]) -> dict[str, list[tuple[Path, Any]]]:
    """Each section's entries, with the file of each. The first to use a name wins. No file may be empty."""
    merged: Any = KubeConfigMerger(os.pathsep.join(map(str, files))).config
    return {name: [(Path(node.path), node.value) for node in merged.value[name]] for name in sections}
