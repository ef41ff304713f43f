"""The `clusterAutoscaler` section of a policy: where its status is, and how its groups are told apart."""

from reconciler.settings.exact import ExactSection


class AutoscalerSettings(ExactSection):
    """What we need to know to read the cluster autoscaler's status."""

    status_config_map: str = "kube-system/cluster-autoscaler-status"
    node_group_label: str = ""  # Without one, the clouds' own labels count.
