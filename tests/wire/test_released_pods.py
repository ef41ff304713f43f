"""A released pod is known by its marks and its owners, whichever of those owners it has lost."""

import pytest

from reconciler.disruption.steps.release import put_back
from reconciler.model.marks import MOVE, RELEASED_FROM, TEMPLATE_HASH
from reconciler.wire.released import released_hash, replica_set_name

SET = {"kind": "ReplicaSet", "name": "web-5d9f", "controller": False}
DEPLOYMENT = {"kind": "Deployment", "name": "web", "controller": True}
BYSTANDER = {"kind": "ConfigMap", "name": "tracker"}
MARKS = {RELEASED_FROM: "5d9f", MOVE: "{}"}


def metadata(*owners, **fields):
    return {"annotations": MARKS, "generateName": "web-5d9f-", "ownerReferences": list(owners)} | fields


@pytest.mark.parametrize(
    "owners", [(SET, DEPLOYMENT), (SET,), (DEPLOYMENT,), (), (BYSTANDER, SET, DEPLOYMENT)]
)
def test_released_pod_names_its_replica_set(owners):
    assert (released_hash(metadata(*owners)), replica_set_name(metadata(*owners))) == ("5d9f", "web-5d9f")


def test_an_owner_that_was_added_meanwhile_stays_through_the_put_back():
    patch = put_back({"metadata": metadata(SET, DEPLOYMENT, BYSTANDER, uid="1")})
    [owners] = [
        each["value"] for each in patch if (each["op"], each["path"]) == ("add", "/metadata/ownerReferences")
    ]
    assert owners == [SET | {"controller": True}, BYSTANDER]


@pytest.mark.parametrize("owners", [(SET,), ()])
def test_first_format_has_the_hash_in_a_label(owners):
    first = metadata(*owners, labels={RELEASED_FROM: "5d9f"}, annotations={MOVE: "{}"})
    assert (released_hash(first), replica_set_name(first)) == ("5d9f", "web-5d9f")


@pytest.mark.parametrize("prefix", [None, "debug-", "web-7c6f-"])
def test_copy_has_the_marks_but_no_replica_set(prefix):
    copy = metadata(generateName=prefix)
    assert (released_hash(copy), replica_set_name(copy)) == ("5d9f", "")


NOT_RELEASED = {
    "no marks": metadata(SET, DEPLOYMENT, annotations=None),
    "still has its hash": metadata(SET, DEPLOYMENT, labels={TEMPLATE_HASH: "5d9f"}),
    "no valid hash": metadata(DEPLOYMENT, annotations={RELEASED_FROM: "a,b=c"}),
    "no owner and no record": metadata(annotations={RELEASED_FROM: "5d9f"}),
    "controlled by its ReplicaSet": metadata(SET | {"controller": True}),
    "another revision": metadata(SET | {"name": "web-7c6f"}, DEPLOYMENT),
    "another kind of owner": metadata(DEPLOYMENT | {"kind": "StatefulSet"}),
    "a third owner": metadata(SET, DEPLOYMENT, SET),
}


@pytest.mark.parametrize("case", NOT_RELEASED)
def test_pod_that_no_release_would_leave_is_not_released(case):
    assert released_hash(NOT_RELEASED[case]) == ""
