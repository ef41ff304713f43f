import pytest

from reconciler.kube.errors import ApiError
from reconciler.kube.ledger import LedgerConflict, LedgerForbidden, LedgerStore

PATH = "/api/v1/namespaces/default/configmaps/ledger"


def test_a_stale_writer_is_refused_until_it_loads(loop, account):
    account.allow(("", "configmaps", "create"), ("", "configmaps", "get update", "ledger"))
    client = loop.connect(account.kubeconfig)
    old, new = (LedgerStore(client, "default", "ledger") for _ in range(2))
    assert loop.call(old.load) is None
    loop.call(old.save, "1")
    with pytest.raises(LedgerConflict):
        loop.call(new.save, "1")
    assert loop.call(new.load) == "1"
    loop.call(new.save, "2")
    for _ in range(2):
        with pytest.raises(LedgerConflict):
            loop.call(old.save, "3")
    assert loop.call(old.load) == "2"
    loop.call(old.save, "3")
    assert loop.call(new.load) == "3"


def test_lost_replies_a_new_label_and_deletion_are_no_conflicts(cluster, loop, client, proxy):
    store = LedgerStore(client, "default", "ledger")

    def save(text):
        loop.call(store.save, text)
        assert cluster.api.get(PATH)["data"] == {"ledger.json": text}

    for method in ("POST", "PUT"):
        proxy.lose_reply(method=method)
        with pytest.raises(ApiError):
            save("lost")
        save(f"after {method}")
    cluster.api.patch(PATH, {"metadata": {"labels": {"team": "red"}}})
    save("labelled")
    assert cluster.api.get(PATH)["metadata"]["labels"] == {"team": "red"}
    cluster.api.delete(PATH)
    save("deleted")
    save("sent in pieces " * 5000)


def test_a_missing_permission_or_namespace_is_named(loop, client, account):
    with pytest.raises(LedgerForbidden, match=r'resourceNames: \["ledger"\]'):
        loop.call(LedgerStore(loop.connect(account.kubeconfig), "default", "ledger").load)
    with pytest.raises(LedgerForbidden, match="namespace absent does not exist"):
        loop.call(LedgerStore(client, "absent", "ledger").save, "1")
