"""The two decoders give the same records, for objects that the real API server has encoded both ways."""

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
from reconciler.wire.protobuf.schema import INLINE, MESSAGES
from reconciler.wire.protobuf.view import View
from reconciler.wire.values import MALFORMED
from tests.benchmarks.world import World
from tests.support.cases import case_files
from tests.support.etcd import Etcd
from tests.support.protobuf import encoded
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

    def put(self, raw):
        self.append(raw)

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
                assert all(isinstance(each, View) for each in as_protobuf)
                # All records stay alive, so that a part which is shared by mistake shows.
                records = [
                    (read(kind, one), read(kind, other))
                    for one, other in zip(as_json, as_protobuf, strict=True)
                ]
                for raw, (expected, found) in zip(as_json, records, strict=True):
                    assert plain(found) == plain(expected), raw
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
    assert len(texts) > 5


@pytest.mark.parametrize("saved", {id(kind.saved): kind.name for kind in BUILT_IN.values()}.values())
def test_the_schema_has_every_field_that_a_snapshot_keeps(saved):
    def missing(shape, messages, path):
        if isinstance(shape, list):
            yield from missing(shape[0], messages, path)
        elif isinstance(shape, dict) and not any(each.name.endswith(("Entry", "Json")) for each in messages):
            inner = [field.message_type for each in messages for field in each.fields if field.message_type]
            messages = [*messages, *(each for each in inner if each.name in INLINE)]
            for key, inner in shape.items():
                found = [each.fields_by_name[key] for each in messages if key in each.fields_by_name]
                if not found:
                    yield ".".join((*path, key))
                elif below := [each.message_type for each in found if each.message_type]:
                    yield from missing(inner, below, (*path, key))

    alike = [MESSAGES[name].DESCRIPTOR for name, kind in BUILT_IN.items() if kind.saved is KINDS[saved].saved]
    # Templates are read for their requests alone, so their containers' names are left out.
    assert [
        each for each in missing(KINDS[saved].saved, alike, ("",)) if not each.endswith("ontainers.name")
    ] == []
