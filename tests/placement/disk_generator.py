"""Adds attach limits and unbound claims to the seeded clusters."""

from tests.placement.generator import NAMESPACES, Generator
from tests.support import storage

EBS = "ebs.csi.aws.com"
COUNTING = "counting.example.com"  # This driver reports its free storage.
CLASSES = [
    storage.storage_class("later"),
    storage.storage_class("in-tree", "kubernetes.io/aws-ebs"),
    storage.storage_class("zonal", zones=["east", "north"]),
    storage.storage_class("at-once", waits=False),
    storage.storage_class("by-hand", "kubernetes.io/no-provisioner"),
    storage.storage_class("counted", COUNTING),
]
# Their modes let pods on several nodes share them, so that only the scheduler's rules apply.
MODE = "ReadWriteMany"
BOUND = [f"disk-{index}" for index in range(6)]
WAITING = ["later", "in-tree", "zonal", "selected"]
ODD = ["at-once", "by-hand", "counted", "no-such-class", "prebound"]
NOT_JUDGED = {"by-hand", "counted"}


class DiskGenerator(Generator):
    def setting(self):
        yield from super().setting()
        yield from CLASSES
        yield storage.csi_driver(COUNTING, storageCapacity=True)
        reach = {"required": {"nodeSelectorTerms": [self._node_term()]}}
        yield storage.volume("spare", MODE, storageClassName="by-hand", nodeAffinity=reach)
        for namespace in NAMESPACES:
            yield from self._claims(namespace)
        for name in self._names:
            if self._chance(0.9):
                drivers = (each for each in (storage.DRIVER, EBS) if self._chance(0.9))
                yield storage.csi_node(name, {each: self._pick([None, 0, 1, 1, 2, 2, 3]) for each in drivers})
            for disk in self._some(BOUND, 0, 2):
                yield storage.attachment(f"fit-a-{disk}", name, self._pick([storage.DRIVER] * 3 + [EBS]))

    def resident(self, name):
        pod, *rest = super().resident(name)
        if self._chance(0.5):
            self._add_volumes(pod, [*BOUND, *WAITING, "missing"])
        return pod, *rest

    def probe(self, name):
        pod = super().probe(name)
        if "volumes" not in pod["spec"] and self._chance(0.6):
            self._add_volumes(pod, [*BOUND, *WAITING] if self._chance(0.7) else [*WAITING, *ODD])
        return pod

    def ephemeral_claims(self, stored):
        """An ephemeral volume that names a class gets a claim that waits for its pod."""
        metadata = stored["metadata"]
        for each in stored["spec"].get("volumes", ()):
            if "ephemeral" in each and each["name"] in WAITING:
                claim = storage.claim(
                    f"{metadata['name']}-{each['name']}", each["name"], namespace=metadata["namespace"]
                )
                owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
                claim["metadata"]["ownerReferences"] = [owner | {"controller": True}]
                return [claim]
        return super().ephemeral_claims(stored)

    def _add_volumes(self, pod, claims):
        volumes = pod["spec"].setdefault("volumes", [])
        volumes += storage.mounting(*self._some(claims, 1, 2))
        if self._chance(0.15):
            volumes.append({"name": "inline", "awsElasticBlockStore": {"volumeID": self._in_tree_id()}})
        name = self._pick(["later", "zonal"])
        if self._chance(0.15) and all(each["name"] != name for each in volumes):
            volumes += storage.ephemeral(name, name)

    def _in_tree_id(self):
        return f"vol-{self._pick(range(5))}"

    def _claims(self, namespace):
        bound = {"pv.kubernetes.io/bind-completed": "yes"}
        for name in BOUND:
            volume = f"{namespace}-{name}"
            source = {"awsElasticBlockStore": {"volumeID": self._in_tree_id()}} if self._chance(0.3) else None
            yield storage.volume(volume, MODE, self._pick([volume, volume, "shared"]), source)
            yield storage.claim(name, None, MODE, namespace, bound, volumeName=volume)
        for name in sorted({*WAITING, *ODD} - {"selected", "prebound"}):
            yield storage.claim(name, name, MODE, namespace)
        selected = {"volume.kubernetes.io/selected-node": self._pick(self._names)}
        yield storage.claim("selected", "later", MODE, namespace, selected)
        yield storage.claim("prebound", "later", MODE, namespace, volumeName=f"{namespace}-{BOUND[0]}")
