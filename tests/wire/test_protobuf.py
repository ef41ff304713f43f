"""Both encodings give the same and the right records, for objects that the real API server has encoded."""

import dataclasses
import json
import re
from contextlib import closing

import anyio
import pytest

from reconciler.kube.client import Connection, connect
from reconciler.kube.listing import list_into
from reconciler.sandbox import Sandbox
from reconciler.wire.kinds import KINDS, PODS
from reconciler.wire.protobuf.decoding import Decoded
from reconciler.wire.protobuf.schema import POD_PARTS, SCHEMA
from reconciler.wire.values import MALFORMED
from tests.benchmarks.world import World
from tests.support.cases import case_files
from tests.support.etcd import Etcd
from tests.support.protobuf import encoded
from tests.wire import examples
from tests.wire.filled import variants

BUILT_IN = {name: kind for name, kind in KINDS.items() if kind.has_protobuf}


def shared_objects():
    found = {}
    for file in (each for folder in ("cases", "upstream-tables", "wanted") for each in case_files(folder)):
        for obj in json.loads(file.read_text()).get("snapshot", {}).get("items", ()):
            if kind := BUILT_IN.get(obj.get("kind")):
                obj["apiVersion"] = f"{kind.group}/{kind.version}".lstrip("/")
                obj["metadata"].pop("resourceVersion", None)
                obj["metadata"].setdefault("uid", "some-uid")
                if kind is PODS:
                    obj["metadata"].setdefault("namespace", "default")
                found[json.dumps(obj, sort_keys=True)] = obj
    return list(found.values())


class Collected(list):
    def begin_list(self):
        self.clear()

    def put(self, *raws):
        self.extend(raws)

    def end_list(self):
        return ()


def plain(record):
    """With the parts that compare by identity written out. Why a part is unreadable may be worded apart."""
    if dataclasses.is_dataclass(record):
        record = {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}
    elif hasattr(record, "_asdict"):
        record = record._asdict()
    if isinstance(record, dict):
        return {key: bool(each) if key == "unreadable" else plain(each) for key, each in record.items()}
    return list(map(plain, record)) if isinstance(record, tuple) else record


def read(kind, raw):
    try:
        return kind.key(raw), kind.read(raw)
    except MALFORMED:
        return "malformed"


@pytest.mark.external
def test_both_encodings_give_the_same_records():
    objs = [
        *examples.OBJECTS.values(),
        *shared_objects(),
        *World(20).everything(),
        *(obj for kind in BUILT_IN.values() for obj in variants(kind)),
    ]

    async def compare(kubeconfig):
        async with connect(Connection(kubeconfig=str(kubeconfig))) as client:
            for name, kind in BUILT_IN.items():
                as_json, as_protobuf = Collected(), Collected()
                await list_into(client, kind, as_json, as_json=True)
                await list_into(client, kind, as_protobuf)
                assert len(as_protobuf) >= sum(obj["kind"] == name for obj in objs) > 0
                assert all(isinstance(each, Decoded) for each in as_protobuf)
                # All records stay alive, so that a part which is shared by mistake shows.
                records = [
                    (read(kind, one), read(kind, other))
                    for one, other in zip(as_json, as_protobuf, strict=True)
                ]
                for raw, (expected, found) in zip(as_json, records, strict=True):
                    assert plain(found) == plain(expected), raw
                if example := examples.OBJECTS.get(name):
                    [found] = [each for each in as_protobuf if kind.key(each) == kind.key(example)]
                    assert plain(kind.read(found)) == plain(examples.RECORDS[name])
                readable = [
                    each
                    for each, _ in records
                    if each != "malformed" and not (each[1] and kind.unreadable(each[1]))
                ]
                assert len(readable) > len(records) / 3

    sandbox = Sandbox(scheduler=False, controllers=(), kubelets=False, apiserver_args=["--watch-cache=false"])
    with sandbox, closing(Etcd(sandbox.etcd_url)) as etcd:
        etcd.put_all(objs)  # Past validation, so that the objects are stored just as they are.
        anyio.run(compare, sandbox.kubeconfig)


@pytest.mark.parametrize("kind", BUILT_IN.values(), ids=BUILT_IN)
def test_text_that_is_not_utf8_is_read_as_the_server_shows_it_in_json(kind):
    whole = json.dumps(next(variants(kind)))
    texts = [each for each in re.finditer(r'(?<=[ \[]")[^"]+(?="[,}\]])', whole) if not each[0][0].isdigit()]
    for each in texts:
        marked, shown = (whole[: each.end()] + end + whole[each.end() :] for end in ("@@", "\ufffd\ufffd"))
        if each[0] != kind.name:
            data = encoded(json.loads(marked)).replace(b"@@", b"\xff\xfe")
            assert plain(read(kind, kind.decode(data))) == plain(read(kind, json.loads(shown))), each
    assert len(texts) >= 5


@pytest.mark.parametrize("name", examples.OBJECTS)
def test_json_gives_the_records_that_were_written_out(name):
    assert plain(KINDS[name].read(examples.OBJECTS[name])) == plain(examples.RECORDS[name])


def test_each_field_of_a_pod_belongs_to_a_part_that_is_read():
    def parts_of_leaves(message):
        for field in SCHEMA[message]:
            if field.parts or field.type not in SCHEMA:
                yield f"{message}.{field.name}", field.parts
            else:
                yield from parts_of_leaves(field.type)

    known = {part for parts in POD_PARTS.values() for part in parts}
    assert [name for name, parts in parts_of_leaves("Pod") if not parts or parts - known] == []
