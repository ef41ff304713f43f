"""The two forms of the cluster autoscaler's status."""

import pytest

from reconciler.model.autoscaler import AutoscalerStatus, NodeGroup
from reconciler.model.durations import parse_time
from reconciler.wire.autoscaler import STARTING, read_status

YAML = """\
time: 2027-01-01 06:39:28.091228269 +0000 UTC
autoscalerStatus: Running
clusterWide:
  health:
    status: Healthy
    nodeCounts:
      registered:
        total: 4
        ready: 4
    lastProbeTime: "2027-01-01T06:39:28.091228269Z"
nodeGroups:
- name: web
  health:
    status: Healthy
    nodeCounts:
      registered:
        total: 3
        ready: 3
      longUnregistered: 0
    cloudProviderTarget: 5
    minSize: 2
    maxSize: 20
    lastProbeTime: "2027-01-01T06:39:28.091228269Z"
    lastTransitionTime: "2027-01-01T06:30:00Z"
  scaleUp:
    status: InProgress
    lastProbeTime: "2027-01-01T06:39:28.091228269Z"
    lastTransitionTime: "2027-01-01T06:38:00.063619169Z"
- name: gpu
  health:
    status: Healthy
    cloudProviderTarget: 0
    minSize: 0
    maxSize: 4
  scaleUp:
    status: Backoff
    lastTransitionTime: null
"""
TEXT = """\
Cluster-autoscaler status at 2027-01-01 06:39:28.091228269 +0000 UTC:
Cluster-wide:
  Health:      Healthy (ready=4 unready=0 (resourceUnready=0) notStarted=0 registered=4 longUnregistered=0)
               LastProbeTime:      2027-01-01 06:39:28.091228269 +0000 UTC m=+238.237952298
               LastTransitionTime: 2027-01-01 06:30:00 +0000 UTC m=+12.979835247
  ScaleUp:     InProgress (ready=4 registered=4)
               LastProbeTime:      2027-01-01 06:39:28.091228269 +0000 UTC m=+238.237952298
               LastTransitionTime: 2027-01-01 06:37:00 +0000 UTC m=+197.031081183

NodeGroups:
  Name:        web
  Health:      Healthy (ready=3 registered=3 longUnregistered=0 cloudProviderTarget=5 (minSize=2, maxSize=20))
               LastProbeTime:      2027-01-01 06:39:28.091228269 +0000 UTC m=+238.237952298
               LastTransitionTime: 2027-01-01 06:30:00 +0000 UTC m=+12.979835247
  ScaleUp:     InProgress (ready=3 cloudProviderTarget=5)
               LastProbeTime:      2027-01-01 06:39:28.091228269 +0000 UTC m=+238.237952298
               LastTransitionTime: 2027-01-01 07:38:00.063619169 +0100 CET m=+197.031081183

  Name:        gpu
  Health:      Healthy (ready=0 registered=0 longUnregistered=0 cloudProviderTarget=0 (minSize=0, maxSize=4))
               LastProbeTime:      0001-01-01 00:00:00 +0000 UTC
               LastTransitionTime: 0001-01-01 00:00:00 +0000 UTC
  ScaleUp:     Backoff (ready=0 cloudProviderTarget=0)
"""


def read(status):
    return read_status({"data": {"status": status}})


@pytest.mark.parametrize("written", [YAML, TEXT], ids=["yaml", "text"])
def test_both_forms_give_one_record_whenever_they_were_probed(written):
    web = NodeGroup("web", 5, 3, 2, growing_since=parse_time("2027-01-01T06:38:00.063619Z"))
    expected = AutoscalerStatus((NodeGroup("gpu", 0, 0, 0), web), nodes=4)
    assert read(written) == read(written.replace("06:39:28", "06:39:38")) == expected


@pytest.mark.parametrize("rest", ["autoscalerStatus: Initializing\n", "Initializing"])
def test_autoscaler_that_is_starting_tells_nothing(rest):
    heading = (YAML if ":" in rest else TEXT).partition("\n")[0]
    assert read(f"{heading}\n{rest}") == STARTING


@pytest.mark.parametrize(
    "written",
    [
        None,
        "",
        "all is well",
        "other: thing",
        "nodeGroups: [",
        "nodeGroups: [web]",
        "[" * 1000,
        YAML.replace("minSize: 2", "minSize: two"),
        YAML.replace("minSize: 2", "minSize: -2"),
        YAML.replace("name: gpu", "name: web"),
        YAML.replace("name: gpu", 'name: "\\e[2J"'),
        TEXT.replace("minSize=2", "min=2"),
    ],
    ids=range(12),
)
def test_status_that_cannot_be_understood_says_so(written):
    status = read(written)
    assert not status.groups
    assert "cannot be understood" in status.unknown
