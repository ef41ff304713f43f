"""The `clusterAutoscaler` section of a policy: where its status is, and how its groups are told apart."""

import re

from pydantic import field_validator

from reconciler.model.selectors import Requirement, Selector, check_syntax
from reconciler.settings.exact import ExactSection

STATUS_CONFIG_MAP = "kube-system/cluster-autoscaler-status"
_NAMESPACED_NAME = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?")


class AutoscalerSettings(ExactSection):
    """What we need to know to read the cluster autoscaler's status."""

    status_config_map: str = STATUS_CONFIG_MAP  # If it is empty, no status is read.
    node_group_label: str = ""  # Without one, the clouds' own labels count.

    @field_validator("status_config_map")
    @classmethod
    def _namespace_and_name(cls, written: str) -> str:
        if written and not _NAMESPACED_NAME.fullmatch(written):
            raise ValueError(f"{written!a:.80} is not NAMESPACE/NAME; write it like {STATUS_CONFIG_MAP}")
        return written

    @field_validator("node_group_label")
    @classmethod
    def _label_key(cls, key: str) -> str:
        if "=" in key:
            raise ValueError("write only the label's key, without a value")
        if key:
            check_syntax(Selector((Requirement(key, "Exists", ()),)))
        return key
