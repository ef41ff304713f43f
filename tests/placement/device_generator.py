"""Seeded random clusters with devices, and pods that claim them."""

import random

from reconciler.sandbox.objects import ZONE, node
from reconciler.testing.objects import namespace, pod
from tests.support.devices import (
    allocated,
    asking,
    claim_spec,
    claim_template,
    device,
    device_class,
    resource_claim,
    resource_slice,
    taint_rule,
)
from tests.support.objects import kubelet

GPU, NIC, FABRIC = "gpu.example.com", "nic.example.com", "fabric.example.com"
BUS = "pci.example.com/bus"  # Devices of every driver can have this attribute.
EXTENDED = "example.com/gpu"
SIZES, ZONES = (14, 40, 60), ("east", "west", "north")
MODELS = {"small": "16Gi", "medium": "40Gi", "large": "81920Mi"}
VERSIONS = "1.2.0", "1.10.0", "2.0.0-rc.1", "2.0.0"

OF_GPU, MEMORY = f"device.attributes['{GPU}']", f"device.capacity['{GPU}'].memory"
CLASSES = {
    "any": [],
    "gpu": [f"device.driver == '{GPU}'"],
    "large": [f"device.driver == '{GPU}'", f"{OF_GPU}.model == 'large'"],
    "nic": [f"device.driver == '{NIC}'"],
    "fabric": [f"device.driver.startsWith('{FABRIC[:6]}')"],
}
ANY_SELECTORS = (
    f"has({OF_GPU}.model)",
    f"device.driver != '{NIC}'",
    "device.attributes['pci.example.com'].?bus.orValue(7) != 1",
    f"'memory' in device.capacity['{GPU}']",
    f"{OF_GPU}.model != 'small' && device.driver == '{GPU}'",  # The second half hides the first one's error.
)
GPU_SELECTORS = (
    f"{OF_GPU}.model == 'small'",
    f"{OF_GPU}.model in ['medium', 'large']",
    f"{OF_GPU}.model.matches('^(s|l).*[el]$')",
    f"{OF_GPU}.index < 2",
    f"{OF_GPU}.index % 2 == 1",
    f"has({OF_GPU}.ecc) && {OF_GPU}.ecc",
    f"!{OF_GPU}.?ecc.orValue(false)",
    f"{OF_GPU}.firmware.isGreaterThan(semver('1.9.0'))",
    f"{OF_GPU}.firmware.compareTo(semver('2.0.0')) < 0",
    f"{OF_GPU}.firmware.major() == 2",
    f"{MEMORY}.compareTo(quantity('40Gi')) >= 0",
    f"{MEMORY} == quantity('80Gi')",
    f"{MEMORY}.isLessThan(quantity('42G'))",
    f"cel.bind(gpu, {OF_GPU}, gpu.index > 0 || gpu.model == 'large')",
)
FAILING_SELECTOR = f"{OF_GPU}.ecc"  # Only some devices have it.
TOLERATIONS = (
    {"operator": "Exists"},
    {"key": "hot", "operator": "Exists"},
    {"key": "hot", "value": "very"},
    {"key": "worn", "operator": "Exists", "effect": "NoSchedule"},
)


class DeviceGenerator:
    """One cluster. With `gated`, it also has what needs the feature gates of `GATES`."""

    GATES = "DRADeviceTaints", "DRAPartitionableDevices", "DRAConsumableCapacity", "DRAExtendedResource"

    def __init__(self, seed, gated):
        self.chance, self.gated = random.Random(f"{seed} {gated}"), gated
        # With DRAConsumableCapacity, the scheduler of 1.34.3 crashes when a request takes more devices than
        # one of their slices has. So slices are then large, and a request for all devices spans only one.
        self._smallest = 3 if gated else 1
        self.zones = {
            f"node-{index:02}": self.chance.choice(ZONES) for index in range(SIZES[seed % len(SIZES)])
        }
        self.slices = [each for name in self.zones for each in self._slices_of(name)] + self._fabric()
        self._taken, self._shared = set(), []

    def setting(self):
        """Everything but the pods and their claims."""
        yield namespace("default", {"resource.kubernetes.io/admin-access": "true"})
        yield from map(self._node, self.zones)
        for name, selectors in CLASSES.items():
            serves = {"extendedResourceName": EXTENDED} if self.gated and name == "gpu" else {}
            yield device_class(name, *selectors, **serves)
        yield from self.slices
        if self.gated:
            one_device = taint_rule("one", "hot", driver=GPU, device="gpu-3")
            one_pool = taint_rule("pool", "worn", pool=self.chance.choice(list(self.zones)))
            yield from (each | {"apiVersion": "resource.k8s.io/v1alpha3"} for each in (one_device, one_pool))

    def resident(self, name):
        """A bound pod, its claim, a function that allocates the claim for it, and whether it is leaving."""
        chance = self.chance
        spec = chance.choice([each["spec"] for each in self.slices if self._untaken(each["spec"])])
        pool, admin, leaving = spec["pool"]["name"], self._odds(0.2), self._odds(0.05)
        devices = self._untaken(spec)[: chance.randint(1, 2)]
        if not admin:
            self._taken.update((spec["driver"], pool, each) for each in devices)
        if not leaving:
            self._shared.append(name)
        access = {"adminAccess": True} if admin else {}
        claim = resource_claim(name, claim_spec(asking(len(devices), of="any", **access)))

        def status_for(user):
            status = allocated(claim, spec.get("nodeName"), devices, user, driver=spec["driver"], pool=pool)
            allocation = status["status"]["allocation"]
            allocation |= {key: spec[key] for key in ("nodeSelector",) if key in spec}
            for result in allocation["devices"]["results"]:
                result |= access
            return {"status": status["status"]}

        resident = pod(
            name,
            spec.get("nodeName") or chance.choice(list(self.zones)),
            cpu=chance.choice(["100m", "1"]),
            annotations=kubelet(hands_off=True),
            resourceClaims=[{"name": "own", "resourceClaimName": name}],
        )
        return resident, claim, status_for, leaving

    def probe(self, name):
        """An unbound pod, and the claims and templates that it needs."""
        chance, entries, needed = self.chance, [], []
        extended = self.gated and self._odds(0.08)
        claims = chance.choice([0, 0, 1] if extended else [1, 1, 1, 2])
        for index in range(claims):
            own, kind = f"{name}-{index}", chance.random()
            if kind < 0.78:
                needed.append(claim_template(own, self._claim(small=claims > 1)))
                entries.append({"name": f"c{index}", "resourceClaimTemplateName": own})
            elif kind < 0.88 or index:
                needed.append(resource_claim(own, self._claim(small=claims > 1)))
                entries.append({"name": f"c{index}", "resourceClaimName": own})
            else:
                entries.append({"name": f"c{index}", "resourceClaimName": chance.choice(self._shared)})
        spec = {"resourceClaims": entries}
        if self._odds(0.3):
            spec["tolerations"] = [{"key": "reserved", "operator": "Exists"}]
        if self._odds(0.1):
            spec["nodeSelector"] = {ZONE: chance.choice(ZONES)}
        probe = pod(name, cpu=chance.choice(["100m", "100m", "500m", "5"]), **spec)
        if extended:
            probe["spec"]["containers"][0]["resources"]["limits"] = {EXTENDED: str(chance.randint(1, 3))}
        return probe, needed

    def _odds(self, share):
        return self.chance.random() < share

    def _node(self, name):
        taints = ["reserved"] if name.endswith(("0", "7")) else []
        return node(name, zone=self.zones[name], taints=taints, cpu=self.chance.choice(["4", "8", "8"]))

    def _untaken(self, spec):
        plain = (each["name"] for each in spec["devices"] if "allowMultipleAllocations" not in each)
        return [name for name in plain if (spec["driver"], spec["pool"]["name"], name) not in self._taken]

    def _slices_of(self, name):
        chance = self.chance
        if self._odds(0.85):
            models = chance.sample(list(MODELS), chance.choice([1, 1, 2, 3]))
            gpus = [
                self._gpu(index, chance.choice(models)) for index in range(chance.randint(self._smallest, 6))
            ]
            yield from self._gpu_pool(name, gpus)
        if self._odds(0.5):
            nics = [
                device(f"nic-{index}", self._taints(), **self._bus())
                for index in range(max(2, self._smallest))
            ]
            yield resource_slice(name, nics, name=f"{name}-nic", driver=NIC)

    def _gpu_pool(self, name, gpus):
        parts = [gpus[::2], gpus[1::2]] if not self.gated and self._odds(0.3) else [gpus]
        size, extra = len(parts) + self._odds(0.02), {}
        if self.gated and self._odds(0.05):
            counters = {"counters": {"cores": {"value": "1"}}}
            parts, size, extra = [gpus], 1, {"sharedCounters": [{"name": "chip", **counters}]}
            for each in gpus:
                each["consumesCounters"] = [{"counterSet": "chip", **counters}]
        elif self.gated and self._odds(0.05):
            gpus[0]["allowMultipleAllocations"] = True
        for index, part in enumerate(parts):
            yield resource_slice(name, part, name=f"{name}-gpu-{index}", generation=2, size=size, **extra)
        if self._odds(0.25):
            outdated = [self._gpu(index, "large") for index in range(4, 8)]
            yield resource_slice(name, outdated, name=f"{name}-{self.chance.choice('az')}-old")

    def _gpu(self, index, model):
        # A name without a domain belongs to the driver's, so both spellings are one attribute.
        attributes = {self.chance.choice(["model", f"{GPU}/model"]): model, "index": index, **self._bus()}
        if self._odds(0.6):
            attributes["ecc"] = self._odds(0.6)
        capacity = {self.chance.choice(["memory", f"{GPU}/memory"]): {"value": MODELS[model]}}
        gpu = device(f"gpu-{index}", {"capacity": capacity, **self._taints()}, **attributes)
        gpu["attributes"]["firmware"] = {"version": self.chance.choice(VERSIONS)}
        return gpu

    def _bus(self):
        return {BUS: self.chance.choice([0, 0, 0, 1, 1, 1, 2, "0", True])} if self._odds(0.9) else {}

    def _taints(self):
        if not (self.gated and self._odds(0.2)):
            return {}
        key, value = self.chance.choice([("hot", "very"), ("hot", ""), ("worn", "")])
        effect = self.chance.choice(["NoSchedule", "NoExecute"])
        return {"taints": [{"key": key, "value": value, "effect": effect}]}

    def _fabric(self):
        """Slices that belong to no one node. In some clusters, those of the zones are one pool."""

        def links(name, **keywords):
            devices = [
                device(f"{name}-{index}", **self._bus())
                for index in range(self.chance.randint(self._smallest, 3))
            ]
            return resource_slice(None, devices, name=name, driver=FABRIC, **keywords)

        def reaching(zone):
            expression = {"key": ZONE, "operator": "In", "values": [zone]}
            return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}

        one_pool = {"pool": "zones", "size": 2} if self._odds(0.2) else {}
        found = [links(zone, nodeSelector=reaching(zone), **one_pool or {"pool": zone}) for zone in ZONES[:2]]
        return found + ([links("everywhere", pool="everywhere", allNodes=True)] if self._odds(0.5) else [])

    def _claim(self, small):
        """The scheduler tries every order of the devices, so a pod asks for only a few."""
        chance = self.chance
        count = 1 if small else chance.choice([1, 1, 2, 2, 3])
        most = 2 if small else 4 - count
        requests = [
            [self._choice(most) for _ in range(chance.randint(2, 3))]
            if self._odds(0.2)
            else self._exact(most)
            for _ in range(count)
        ]
        constraints = []
        while len(constraints) < 2 and self._odds(0.3):
            names = [f"r{index}" for index in range(count)]
            names += [f"r{index}/c0" for index, each in enumerate(requests) if isinstance(each, list)]
            attribute = chance.choice([BUS, BUS, BUS, f"{GPU}/model", f"{GPU}/ecc", f"{GPU}/firmware"])
            kind = "distinctAttribute" if self.gated and self._odds(0.03) else "matchAttribute"
            covered = chance.sample(names, chance.randint(0, len(names)))
            constraints.append({kind: attribute, "requests": covered})
        return claim_spec(*requests, constraints=constraints)

    def _exact(self, most):
        return self._choice(most) | ({"adminAccess": True} if self._odds(0.01) else {})

    def _choice(self, most):
        chance, fields = self.chance, {}
        of = chance.choices([*CLASSES, "missing"], [15, 60, 8, 8, 8, 1])[0]
        choices = {"any": ANY_SELECTORS, "gpu": GPU_SELECTORS, "large": GPU_SELECTORS}.get(of)
        selectors = chance.sample(choices, chance.choice([0, 0, 1, 1, 1, 2])) if choices else []
        if self._odds(0.01):
            selectors.append(FAILING_SELECTOR)
        if self.gated and self._odds(0.4):
            fields["tolerations"] = chance.sample(TOLERATIONS, chance.randint(1, 2))
        if self.gated and self._odds(0.01):
            fields["capacity"] = {"requests": {"memory": "20Gi"}}
        everything = self._odds(0.07) and not (self.gated and of in ("any", "fabric"))
        return asking("All" if everything else chance.randint(1, most), *selectors, of=of, **fields)
