from reconciler.kube.policies import write_status
from reconciler.sandbox import path_of


def test_the_accepted_condition_is_written_only_when_it_changes(
    cluster, loop, client, proxy, install_policies
):
    first = install_policies("team")

    def write(accepted, message, now, policy=None):
        loop.call(
            write_status, client, policy or cluster.api.get(path_of(first)), accepted, "Why", message, now
        )
        [condition] = cluster.api.get(path_of(first))["status"]["conditions"]
        return tuple(
            condition[key] for key in ("status", "message", "observedGeneration", "lastTransitionTime")
        )

    assert write(False, "bad", 0) == ("False", "bad", 1, "1970-01-01T00:00:00Z")
    write(False, "bad", 1)
    assert len(proxy.seen(method="PATCH")) == 1
    cluster.api.patch(path_of(first), {"spec": {"changed": True}})
    assert write(False, "bad", 2) == ("False", "bad", 2, "1970-01-01T00:00:00Z")
    assert write(True, "good", 3) == ("True", "good", 2, "1970-01-01T00:00:03Z")
    assert write(False, "stale", 4, first)[1] == "good"
