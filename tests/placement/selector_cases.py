"""Devices, and selectors such as drivers' manuals and their users write."""

from reconciler.model.device_traits import Traits, Version
from reconciler.model.quantities import thousandths


def device(driver, attributes, capacity=None):
    def qualified(name):
        return name if "/" in name else f"{driver}/{name}"

    return Traits(
        driver,
        tuple(sorted((qualified(name), value) for name, value in attributes.items())),
        tuple(sorted((qualified(name), thousandths(value)) for name, value in (capacity or {}).items())),
    )


def gpu(product, index, version, memory, **more):
    attributes = {
        "type": "gpu",
        "productName": product,
        "index": index,
        "healthy": index == 0,
        "uuid": f"GPU-{index}a1b2c3d-0e4f",
        "driverVersion": Version(version),
        "firmware": f"v1.0{index}",
        "numa": str(index),
        "resource.kubernetes.io/pcieRoot": f"pci0000:0{index}",
    }
    return device("gpu.nvidia.com", attributes | more, {"memory": memory, "cores": "108"})


DEVICES = {
    "a100": gpu("NVIDIA A100-SXM4-40GB", 0, "550.54.15", "40Gi", profile="1g.5gb", mixed=True),
    "h100": gpu("NVIDIA H100 80GB HBM3", 1, "570.0.0-rc.10+build.5", "81559Mi", mixed=1),
    "l4": gpu(" Tesla L4 ", 2, "570.0.0-rc.9", "24G", mixed=Version("1.0.0")),
    "nic": device("dra.net", {"rdma": True, "ifName": "eth1", "mtu": 9000, "numa": " 1"}, {"share": "1500m"}),
}


def selectors(text):
    """One selector for each line. $A and $C are a GPU's attributes and capacity, and $N a network card's."""
    text = text.replace("$A", "device.attributes['gpu.nvidia.com']")
    text = text.replace("$C", "device.capacity['gpu.nvidia.com']")
    return text.replace("$N", "device.attributes['dra.net']").strip().splitlines()


# These have an answer wherever the scheduler has one.
USUAL = selectors(r"""
true
device.driver == 'gpu.nvidia.com'
device.driver != "dra.net" && $A.type == "gpu"
device.driver in ['dra.net', 'gpu.amd.com']
device.attributes[device.driver].numa == '1'
$A.index == 1
$A['index'] >= 1 && $A.index < 2
$A.index % 2 == 0
-$A.index / 2 == 0 && ($A.index - 3) % 2 == -1
$A.index in [0, 2]
$A.index > 0.5
$A.healthy
!$A.healthy
$A.healthy == 1
$A.index == true
$A.index != '1'
$A.healthy ? $A.index == 0 : $A.type == 'mig'
$A.productName in ['NVIDIA H100 80GB HBM3', 'other']
$A.productName.lowerAscii().matches('^.*a100.*$')
$A.productName.matches('(?i)h100|l4')
$A.uuid.matches(r'^GPU-[01][0-9a-f]{7}-\w{4}$')
$A.productName.upperAscii().contains('TESLA')
$A.productName.startsWith('NVIDIA') && !$A.productName.endsWith('40GB')
$A.productName.trim() == 'Tesla L4'
$A.productName.split(' ')[1] == 'H100'
$A.productName.split(' ').exists(word, word == 'L4')
$A.productName.replace(' ', '-').indexOf('-H') == 6
$A.productName.substring(7, 11) == 'A100'
$A.productName.charAt(0) == 'N' && $A.productName.lastIndexOf('0') > 14
size($A.productName) > 10 && $A.type.size() == 3
$A.type + '-' + string($A.index) == 'gpu-2'
int(device.attributes[device.driver].numa) == 1
['A100', 'L4'].exists(model, $A.productName.contains(model))
['NVIDIA', 'GB'].all(part, $A.productName.contains(part))
[0, 1, 1].exists_one(each, each == $A.index)
[0, 1, 2].filter(each, each > $A.index).map(each, each * 2) == [2, 4]
device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:01'
$N.rdma == true && $N.mtu >= 9000
$N.ifName.startsWith('eth') || $A.index == 0
$A.profile == '1g.5gb'
$A.profile == '1g.5gb' || $A.index == 1
$A.profile == '1g.5gb' && $A.index == 0
has($A.profile)
has($A.profile) && $A.profile == '1g.5gb'
has($A.driverVersion) && has($C.memory)
!has(device.attributes['unknown.example.com'].x)
'profile' in $A
'share' in device.capacity['dra.net']
'dra.net' in device.attributes
'dra.net' in device.attributes && $N.rdma
size($N) == 0
device.attributes.size() == 2
device.attributes.exists(domain, 'pcieRoot' in device.attributes[domain])
$A.exists(name, name.startsWith('prof'))
$C.all(name, $C[name].isGreaterThan(quantity('100')))
$A.?profile.orValue('') == '1g.5gb'
$A[?'profile'].hasValue()
$A.?profile.or($A.?type).value() == 'gpu'
$A.?index.optMap(index, index > 0).orValue(false)
device.attributes[?'unknown.example.com'].hasValue()
device.attributes[?'dra.net'].?rdma.orValue(false)
$C.?memory.orValue(quantity('0')).isGreaterThan(quantity('30Gi'))
$A.?driverVersion.orValue(semver('0.0.0')).major() == 570
cel.bind(gpu, $A, gpu.type == 'gpu' && gpu.index > 0)
cel.bind(all, device.attributes, cel.bind(net, all['dra.net'], has(net.rdma)))
cel.bind(version, $A.driverVersion, version.major() == 550 && version.minor() == 54)
$C.memory.compareTo(quantity('40Gi')) >= 0
$C.memory.compareTo(quantity('24000M')) == 0
$C.memory.isGreaterThan(quantity('39.5Gi'))
$C.memory.isLessThan(quantity('25e9'))
$C.memory == quantity('40960Mi')
$C['memory'] != quantity('24G')
device.capacity['dra.net'].share == quantity('1.5')
$C.memory.asInteger() > 30 * 1024 * 1024 * 1024
$C.memory.isInteger() && sign($C.cores) == 1
$C.memory.asApproximateFloat() > 4e10
$C.memory.sub(quantity('8Gi')).compareTo(quantity('32Gi')) == 0
$C.cores.add(2) == quantity('110')
isQuantity($A.numa) && quantity($A.numa).isLessThan(quantity('1500m'))
$A.driverVersion.isGreaterThan(semver('550.54.14'))
$A.driverVersion.isLessThan(semver('570.0.0'))
$A.driverVersion.compareTo(semver('570.0.0-rc.9')) > 0
$A.driverVersion.isLessThan(semver('570.0.0-rc.a'))
$A.driverVersion.isGreaterThan(semver('570.0.0-rc'))
$A.driverVersion == semver('570.0.0-rc.10')
semver('550.54.15') != $A.driverVersion
$A.driverVersion.patch() == 15
semver($A.firmware, true) == semver('1.1.0')
isSemver($A.firmware) || isSemver($A.firmware, true) && $A.healthy
$A.index / $A.index == 1
9223372036854775807 + $A.index > 0
""")

# On these, a careless use of the library would give an answer that the scheduler does not.
TRICKY = selectors(r"""
$A.type
$A.driverVersion == '550.54.15'
$A.driverVersion != '550.54.15'
$A.driverVersion in ['550.54.15'] || true
$A.driverVersion < $A.driverVersion
size($A.driverVersion) > 0
$A.mixed == 1
$A.mixed == true
semver('1.0.0') == $A.mixed
$A.index.compareTo($A.index) == 0
$A.index.isGreaterThan(quantity('0'))
$A.index.asInteger() == 0
dyn($C.cores) == 108000
$C.cores == $C.cores.add(0)
quantity('1.5Gi').isInteger()
quantity('1000m').asInteger() == 1
$C.memory.isGreaterThan(quantity('1.5Gi')) && $C.memory.isInteger()
device.capacity['dra.net'].share.isInteger()
quantity('0.0001') == quantity('1m')
has(device.attributes.unknown)
has($A.type.x)
true ? has(device.attributes[?'dra.net'].mtu) : false
$N[?dyn([1])].hasValue()
size(device.attributes[dyn([1])]) == 0
$A == $A
$A.all(name, $A[name] != 'x')
$A.type.indexOf('', 9) == -1
$A.type.substring(3) == '' && $A.type.charAt(3) == ''
$A.type.substring(2, 1) == ''
$A.type.substring(4) == ''
$A.type.charAt(4) == ''
$A.type.split('').size() == 3
''.split('').size() == 0
''.split(',').size() == 1
',a,,'.split(',') == ['', 'a', '', '']
$A.type.replace('', '-') == '-g-p-u-' && ''.replace('', '-') == '-'
$A.type.indexOf('') == 0 && $A.type.lastIndexOf('') == 3 && ''.lastIndexOf('') == 0
''.indexOf('a') == -1
''.lastIndexOf('a') == -1
'a'.lastIndexOf('abc') == -1
[$A.index].join() == '0'
[1, 2][$A.index - 1] == 1
$A.healthy < true
$A.index < 'a'
$A.index && true
0.0 / 0.0 < 1.0
""")
