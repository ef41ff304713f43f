"""Device selectors on plain data."""

import subprocess
import sys
from itertools import combinations

import pytest

from reconciler.model.device_traits import Version
from reconciler.placement.selectors import SelectorError, names_read, selects
from tests.placement.selector_cases import DEVICES, USUAL, device, selectors

A100 = DEVICES["a100"]
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def spelt_out(text):
    return selectors(text)[0]


def doubled(start, times):
    binds = "".join(f"cel.bind(v{step + 1}, v{step} + v{step}, " for step in range(times))
    return f"cel.bind(v0, {start}, {binds}size(v{times}) > 0{')' * times})"


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("$A.productName.lowerAscii().matches('^.*a100.*$')", {"a100"}),
        ("$C.memory.compareTo(quantity('40Gi')) >= 0", {"a100", "h100"}),
        ("$A.driverVersion.isGreaterThan(semver('570.0.0-rc.9'))", {"h100"}),
        ("cel.bind(gpu, $A, gpu.?profile.orValue('none') == 'none')", {"h100", "l4"}),
        ("!has($N.rdma)", {"a100", "h100", "l4"}),
        ("['a', $A.numa].join('-') == 'a-2'", {"l4"}),
    ],
)
def test_a_selector_picks_its_devices(text, selected):
    expression = spelt_out(f"device.driver == 'gpu.nvidia.com' && {text}")
    assert {name for name, each in DEVICES.items() if selects(expression, each)} == selected


def test_usual_selectors_lack_an_answer_only_where_they_fail():
    for expression in USUAL:
        for each in DEVICES.values():
            try:
                selects(expression, each)
            except SelectorError as error:
                assert str(error).startswith("it fails") and "supported" not in str(error), expression


def test_a_selector_sees_whether_a_device_is_shareable():
    assert selects("device.allowMultipleAllocations", A100._replace(shareable=True))
    assert not selects("device.allowMultipleAllocations", A100)


def test_true_is_not_one():
    answers = [selects("device.attributes['d'].x == 1", device("d", {"x": value})) for value in (1, True)]
    assert answers == [True, False]


def test_versions_sort_as_the_specification_says():
    labels = ["-2", "-11", "-a", "-a.1", "-a.b", "-a-", "-b.2", "-b.11", ""]
    for lower, higher in combinations([*(f"1.0.0{each}" for each in labels), "1.9.0", "1.10.0"], 2):
        assert selects(f"semver('{lower}').compareTo(semver('{higher}+build')) == -1", A100)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("$A.colour == 'red'", 'not found in map : "colour"'),
        ("$A.type", "not true or false"),
        ("$A.type ==", "cannot be parsed"),
        ("'\ud800' == ''", "cannot be parsed"),
        ("isURL($A.type)", "isURL is not supported"),
        ("__import__('os').getpid() > 0", "is not supported"),
        ("request.name == 'x'", "the name request"),
        ("$A.driverVersion == '550.54.15'", "driverVersion is a version"),
        ("semver('1.0.0') == $A.type", "type is not a version"),
        ("quantity('lots') == $C.memory", "not a quantity"),
        ("quantity('1.5Gi').asInteger() > 0", "only on whole quantities"),
        ("$A.map(name, name)[0] == 'type'", "no certain order"),
        ("cel.bind(device, 1, device == 1)", "a second variable"),
        ("$A.type.matches($A.type)", "matches is not supported"),
        (r"$A.type.matches(r'\pL{400}')", "in a regular expression"),
    ],
)
def test_a_selector_without_an_answer_says_why(text, says):
    with pytest.raises(SelectorError, match=says):
        selects(spelt_out(text), A100)


@pytest.mark.parametrize("value", ["Arc™", "a\0b", 2**63, Version("latest")])
def test_an_odd_attribute_matters_only_to_selectors_that_read_it(value):
    odd = device("d", {"odd": value, "usual": 1})
    assert selects("device.attributes['d'].usual == 1", odd)
    with pytest.raises(SelectorError):
        selects("has(device.attributes['d'].odd)", odd)


COSTLY = {
    "nested loops": "".join(f"{TEN}.all(v{depth}, " for depth in range(6)) + "true" + ")" * 6,
    "nested loops over the device": "$A.all(a, $A.all(b, $A.all(c, $A.all(d, true))))",
    "a loop over a computed list": f"cel.bind(l, '{'a' * 3000}'.split('a'), l.all(a, l.all(b, true)))",
    "a loop over a list in a list": f"[[{'1,' * 300}1]].all(l, l.all(a, l.all(b, true)))",
    "a string that doubles": doubled("'0123456789'", 20),
    "a list that doubles": doubled(TEN, 20),
    "a string that multiplies": "size($A.type" + ".replace('', '0123456789')" * 9 + ") > 0",
    "a large regular expression": "$A.type.matches('(.{30}){30}')",
    "many regular expressions": f"{TEN}.all(a, {TEN}.all(b, $A.type.matches('.{{50}}')))",
    "many terms": "||".join(["true"] * 1500),
    "a long text": f"'{'a' * 11_000}' == ''",
    "deep brackets": "(" * 2000 + "true" + ")" * 2000,
    "a long chain": "1" + "+1" * 2000 + " > 0",
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_selector_is_refused(name):
    with pytest.raises(SelectorError, match=r"too much work|nested too deeply|recursion limit"):
        selects(spelt_out(COSTLY[name]), A100)


def test_long_lists_of_names_are_within_the_bound():
    uuids = [f"GPU-{index:036}" for index in range(200)]
    assert not selects(spelt_out(f"$A.uuid in {uuids}"), A100)
    models = [f"A{index}-SXM4" for index in range(60, 101)]
    assert selects(spelt_out(f"{models}.exists(model, $A.productName.contains(model))"), A100)
    assert not selects(spelt_out("$A.uuid.matches('^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')"), A100)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("device.driver == 'uuid'", set()),
        ("$A.type == 'gpu' && $C['memory'] == quantity('1')", {"type", "memory"}),
        ("has($A.a) || 'b' in $A || $A.?c.hasValue() || $A[?'d'].hasValue()", {"a", "b", "c", "d"}),
        (r"$A['\x75uid'] == ''", {"uuid"}),
        ("cel.bind(gpu, $A, gpu.index == 0)", {"index"}),
        ("(true ? $A : $N).index == 0", {"index"}),
        ("device.attributes[$A.type].index == 0", {"type", "index"}),
        ("$A['uu' + 'id'] == ''", None),
        ("$A.type in $A", None),
        ("cel.bind(gpu, $A, size(gpu) > 3)", None),
        ("$A.exists(name, name == 'uuid')", None),
        ("'dra.net' in device.attributes", None),
    ],
)
def test_names_read(text, names):
    assert names_read(spelt_out(text)) == names


def test_the_library_loads_with_the_first_selector():
    code = """
import sys, time
import reconciler.cli.run, reconciler.controller.controller
from reconciler.cluster.overlay import Overlay
from reconciler.cluster.store import Store
from reconciler.cluster.view import ClusterView
from reconciler.placement.search import Placement
from reconciler.placement.selectors import names_read
from reconciler.sandbox import objects
from reconciler.wire.intake import Intake
from reconciler.wire.kinds import KINDS

store = Store(time.time)
Intake(store, KINDS["Node"]).put(objects.node("free"))
pod = objects.pod_template() | {"metadata": {"name": "web", "namespace": "default", "uid": "1"}}
Intake(store, KINDS["Pod"]).put(pod)
print(Placement(ClusterView(Overlay(store))).search(store.pods["1"]), "cel_expr_python" in sys.modules)
names_read("true")
print("cel_expr_python" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "free",
        "False",
        "True",
    ]
