"""The one table of what differs between the versions of Kubernetes, with their default feature gates."""

from enum import Enum, auto

ASSUMED_MINOR = 34  # This stands in where nothing says which version a cluster has.


class Feature(Enum):
    """Something that the scheduler or the API server does only from some version on."""

    DEVICES = auto()  # The API server has resource.k8s.io/v1.
    BINDING_ADDS_ZONE_LABELS = auto()  # Binding copies the node's zone and region to the pod's labels.
    FIRST_AVAILABLE_IS_SCORED = auto()  # A node that meets an earlier choice of a claim scores higher.
    BALANCE_SCORES_THE_CHANGE = auto()  # BalancedAllocation compares the node with and without the pod.
    IMAGE_VOLUMES_ARE_SCORED = auto()  # ImageLocality adds the images of volumes to its sum.
    DECLARED_FEATURES = auto()  # A node must declare the kubelet's features that the pod uses.
    CLASSES_SERVE_EXTENDED_RESOURCES = auto()  # A DeviceClass can stand in for a node's extended resource.
    IMAGE_VOLUMES_ARE_COUNTED = auto()  # ImageLocality also raises its upper bound for each of them.
    MISSING_DRIVER_BARS_NODE = auto()  # A CSIDriver can keep pods off the nodes that lack it.
    FREE_STORAGE_IS_SCORED = auto()  # VolumeBinding scores nodes for unbound claims.
    DEVICE_TAINT_RULES = auto()  # A DeviceTaintRule can taint the devices of any driver.


# Each feature has the minor version of Kubernetes 1 that first has it on by default.
SINCE = {
    Feature.DEVICES: 34,
    Feature.BINDING_ADDS_ZONE_LABELS: 35,
    Feature.FIRST_AVAILABLE_IS_SCORED: 35,
    Feature.BALANCE_SCORES_THE_CHANGE: 36,
    Feature.IMAGE_VOLUMES_ARE_SCORED: 36,
    Feature.DECLARED_FEATURES: 36,
    Feature.CLASSES_SERVE_EXTENDED_RESOURCES: 36,
    Feature.IMAGE_VOLUMES_ARE_COUNTED: 37,
    Feature.MISSING_DRIVER_BARS_NODE: 37,
    Feature.FREE_STORAGE_IS_SCORED: 37,
    Feature.DEVICE_TAINT_RULES: 37,
}
