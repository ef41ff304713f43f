import json
import logging
import time
from pathlib import Path

import pytest
import structlog

from reconciler.cli.logs import configure_logs

log = structlog.get_logger()

AWKWARD = 'a\nb\r\x1b[2J\u2028\x85 "c" %s \ud800 é'


@pytest.fixture(autouse=True)
def restore_logging():
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield
    structlog.reset_defaults()
    logging.captureWarnings(False)
    root.handlers[:] = handlers
    root.setLevel(level)


def configure(form="json", verbosity=0):
    configure_logs({"logging_format": form, "verbosity": verbosity})


def entries(capsys):
    captured = capsys.readouterr()
    assert captured.out == ""
    return [json.loads(line) for line in captured.err.splitlines()]


def test_json_entry_keeps_its_fields(capsys):
    configure()
    before = time.time()
    log.info("Evicted pod", pod=AWKWARD, reactionMs=1.5, file=Path("p"), share=float("nan"), msg="other")
    [entry] = entries(capsys)
    assert before * 1000 - 1 <= entry.pop("ts") <= time.time() * 1000 + 1
    assert entry == {
        "level": "info",
        "msg": "Evicted pod",
        "pod": AWKWARD,
        "reactionMs": 1.5,
        "file": "p",
        "share": "nan",
        "msg_": "other",
    }


def test_text_quotes_only_what_needs_it(capsys):
    configure("text")
    log.warning("Holding pod", pod="web-1", id="", why="no room", odd="a=b", count=2)
    _, line = capsys.readouterr().err.split(" ", 1)
    assert line == 'WARNING Holding pod pod=web-1 id="" why="no room" odd="a=b" count=2\n'


@pytest.mark.parametrize("form", ["text", "json"])
def test_entry_is_one_line_whatever_it_holds(capsys, form):
    configure(form)
    log.error(AWKWARD, field=AWKWARD, nested={"list": [AWKWARD]}, exc_info=ValueError(AWKWARD))
    [line] = capsys.readouterr().err.splitlines()
    assert line.isprintable()
    assert "ValueError" in line


@pytest.mark.parametrize(("verbosity", "levels"), [(3, ["info"]), (4, ["debug", "info"])])
def test_debug_starts_at_four(capsys, verbosity, levels):
    configure(verbosity=verbosity)
    log.debug("One")
    log.info("Two")
    assert [entry["level"] for entry in entries(capsys)] == levels


def test_libraries_log_the_same_way_but_never_their_debug_lines(capsys):
    configure(verbosity=10)
    library = logging.getLogger("some.library")
    library.debug("response body: %s", "a Secret")
    library.warning("%d%% full", 90)
    [entry] = entries(capsys)
    assert (entry["level"], entry["msg"], entry["logger"]) == ("warning", "90% full", "some.library")


@pytest.mark.parametrize("form", ["text", "json"])
@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer s3cret",
        "{'authorization': 'bearer s3cret'}",
        "GET https://user:s3cret@prometheus:9090/api",
        "https://user:p@s3cret@prometheus",
        "refused eyJhbGciOiJSUzI1NiJ9.eyJzdWIi.s3cret",
    ],
)
def test_credentials_are_redacted(capsys, form, text):
    configure(form)
    log.error(text, error=OSError(text), nested=[{"text": text}], token="s3cret", exc_info=OSError(text))
    logging.getLogger("some.library").error("failed: %s", text)
    written = capsys.readouterr().err
    assert "s3cret" not in written
    assert written.count("[redacted]") == 6


def test_text_without_credentials_is_untouched(capsys):
    configure()
    text = "invalid bearer token from https://prometheus:9090/a@b"
    log.info(text)
    assert entries(capsys)[0]["msg"] == text
