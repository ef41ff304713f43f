"""Writes objects in the API's protobuf encoding, for servers that tests play."""

import orjson

from reconciler.model.durations import parse_time
from reconciler.wire.protobuf.framing import MAGIC, MEDIA_TYPE
from reconciler.wire.protobuf.schema import MESSAGES

WATCH_TYPE = f"{MEDIA_TYPE};stream=watch"
UNREAD = 1000  # The number of a field that no reader knows.


def field(number, data):
    """A length-delimited field."""
    return field_head(number, len(data)) + data


def field_head(number, length):
    return _varint(number << 3 | 2) + _varint(length)


def encoded(obj):
    """The fields that we read. One more stands for the rest, so that it is about as large as a real one."""
    message = MESSAGES[obj["kind"]]()
    _fill(message, obj)
    known = message.SerializeToString()
    return known + field(UNREAD, bytes(max(0, len(orjson.dumps(obj)) * 7 // 10 - len(known))))


def wrapped(data):
    return MAGIC + field(2, data)


def frame(change, data):
    """A watch event."""
    event = field(1, change.encode()) + field(2, field(1, wrapped(data)))
    return len(event).to_bytes(4) + event


def event_bytes(change, obj, content_type):
    """An event for a watch of this content type."""
    if content_type.startswith(MEDIA_TYPE):
        return frame(change, encoded(obj))
    return orjson.dumps({"type": change, "object": obj}, option=orjson.OPT_APPEND_NEWLINE)


def whole_events(data, content_type):
    """The events that have fully arrived, each as it was sent, and the rest."""
    if content_type.startswith(MEDIA_TYPE):
        frames, start = [], 0
        while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
            frames.append(data[start:end])
            start = end
        return frames, data[start:]
    *lines, rest = data.split(b"\n")
    return [line + b"\n" for line in lines], rest


def _varint(number):
    low = []
    while number > 127:
        low.append(number & 127 | 128)
        number >>= 7
    return bytes([*low, number])


def _fill(message, value):
    kind = message.DESCRIPTOR.name
    message.SetInParent()
    if kind == "Time":
        value = {"seconds": int(parse_time(value))}
    elif kind == "Quantity":
        value = {"string": str(value)}
    elif kind == "Json":
        value = {"raw": orjson.dumps(value)}
    elif kind == "IntOrString":
        value = {"type": 1, "strVal": value} if isinstance(value, str) else {"intVal": value}
    elif kind == "Volume":
        value = {"name": value["name"], "source": value}
    elif kind == "VolumeSpec":
        value = value | {"source": value}
    fields = message.DESCRIPTOR.fields_by_name
    for name, each in value.items():
        if each is None or name not in fields:
            continue
        described = fields[name]
        if described.is_repeated and described.message_type:
            pairs = isinstance(each, dict) and [{"key": key, "value": each[key]} for key in sorted(each)]
            for item in pairs or each:
                _fill(getattr(message, name).add(), item)
        elif described.is_repeated:
            getattr(message, name).extend(each)
        elif described.message_type:
            _fill(getattr(message, name), each)
        else:
            setattr(message, name, each)
