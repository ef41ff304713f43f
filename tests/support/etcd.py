"""Writes objects straight into etcd, as JSON, which the API server reads as well as protobuf.

It speaks gRPC, since the JSON gateway is several times slower. The one request that it needs is
small enough to encode here.
"""

from collections import deque
from itertools import islice

import grpc
import orjson

from reconciler.wire.kinds import KINDS
from tests.support.protobuf import field

_DIRECTORIES = {name: kind.plural for name, kind in KINDS.items()} | {
    "Node": "minions",
    "Service": "services/specs",
}
_BATCH = 128  # etcd's limit for a transaction
_IN_FLIGHT = 4


class Etcd:
    def __init__(self, url):
        self._channel = grpc.insecure_channel(url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)])
        self._transaction = self._channel.unary_unary("/etcdserverpb.KV/Txn")

    def put(self, objs):
        """Store objects, and return etcd's revision after the last."""
        return self._commit(field(2, field(1, _key(obj)) + field(2, orjson.dumps(obj))) for obj in objs)

    def put_all(self, objs):
        """Store objects whose names may repeat. Only a server with no watch cache can list them."""
        pairs = ((_key(obj) + b"-%d" % place, obj) for place, obj in enumerate(objs))
        return self._commit(field(2, field(1, key) + field(2, orjson.dumps(obj))) for key, obj in pairs)

    def delete(self, objs):
        return self._commit(field(3, field(1, _key(obj))) for obj in objs)

    def close(self):
        self._channel.close()

    def _commit(self, operations):
        pending = deque()
        while batch := b"".join(field(2, each) for each in islice(operations, _BATCH)):
            if len(pending) == _IN_FLIGHT:
                pending.popleft().result()
            pending.append(self._transaction.future(batch))
        return max(_revision(each.result()) for each in pending)


def _key(obj):
    parts = (
        "/registry",
        _DIRECTORIES[obj["kind"]],
        obj["metadata"].get("namespace"),
        obj["metadata"]["name"],
    )
    return "/".join(filter(None, parts)).encode()


def _revision(response):
    """A response opens with its header: tag, length, then cluster, member and revision as tagged varints."""
    numbers, value, shift = [], 0, 0
    for byte in response[2 : 2 + response[1]]:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            numbers.append(value)
            value = shift = 0
    return dict(zip(numbers[::2], numbers[1::2], strict=True))[3 << 3]
