"""What saved snapshots are expected to hold."""

from reconciler.wire.kinds import KINDS

DISK_KINDS = {name for name, kind in KINDS.items() if kind.group == "storage.k8s.io"}
DEVICE_KINDS = {name for name, kind in KINDS.items() if kind.group == "resource.k8s.io"}


def in_format_2(old):
    """A snapshot of format 1 as it is saved again: all that it had, and as unknown what it could not have."""
    header = old["reconcilerSnapshot"]
    unavailable = sorted({*header["unavailable"], *DISK_KINDS, *DEVICE_KINDS})
    return old | {
        "reconcilerSnapshot": header | {"version": 2, "kubernetesMinor": None, "unavailable": unavailable}
    }
