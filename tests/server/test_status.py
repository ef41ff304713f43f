"""The status page in headless Chromium: on a real controller, and on clusters given as plain data."""

import shutil
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect, sync_playwright

from reconciler.controller.status import MOST_HOLD_ROWS, hold_rows, node_rows
from reconciler.model.marks import PAUSED
from reconciler.report.policy import describe_settings
from reconciler.sandbox import free_port
from reconciler.server.https import ServeError
from reconciler.server.status import serve_status
from tests.support.objects import deployment, node, pod, policy, profile
from tests.support.simulation import START, Simulation, loaded, replicas

TAINTS = "RemovePodsViolatingNodeTaints"
HOSTILE = '<img src=x onerror="window.hacked=1"></td><script>window.hacked=1</script>'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a broken content policy, or a request to anywhere else."""
    page, faults, hosts = browser.new_page(viewport={"width": 1280, "height": 800}), [], set()
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert (faults, hosts) == ([], {"127.0.0.1"})


@pytest.fixture
def servers():
    with start_blocking_portal() as portal, ExitStack() as stack:
        stack.serve = lambda source, port=0: stack.enter_context(
            portal.wrap_async_context_manager(serve_status(port, source))
        )
        yield stack


def source_of(simulation, **changes):
    async def source(search):
        return {
            "version": "1.0",
            "now": START,
            "dryRun": False,
            "leader": True,
            "holder": None,
            "blind": None,
            "paused": [],
            "checksOff": {},
            "queue": 0,
            "evictions": [],
            "pods": len(simulation.store.pods),
            "heldBy": dict(simulation.engine.findings.by_guard),
            "policy": {"file": "policy.yaml", "errors": [], "settings": [], "instances": []},
            "nodes": await node_rows(simulation.store),
            "holds": await hold_rows(simulation.engine.findings, search),
            **changes,
        }

    return source


def test_a_real_controller_shows_changes_as_they_happen(cluster, controller, page):
    cluster.add_nodes("a")
    elsewhere = {"reconciler.descheduler.io/profile": HOSTILE}
    web, _ = cluster.deploy(deployment("web", 1, cpu="2"), pod("kept", "a", annotations=elsewhere))
    cluster.add_nodes("b")
    port = free_port()
    running = controller(policy(TAINTS), f"--status-port={port}")
    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.locator("#state .pill")).to_have_text(["Leader", "Synced"])
    expect(page.locator("#policy")).to_contain_text(TAINTS)
    expect(page.locator("#evictions")).to_contain_text("None")

    cluster.taint("a", "repair")
    cells = page.locator("#evictions td")
    expect(cells.nth(1)).to_have_text(f"default/{web['metadata']['name']}a → b")
    expect(cells.nth(3)).to_contain_text("taint")
    reaction = running.wait_log("Evicted pod")["reactionMs"]
    shown, unit = cells.nth(4).inner_text().split()
    assert float(shown) * {"ms": 1, "s": 1000}[unit] == pytest.approx(
        reaction, abs=0.5 if unit == "ms" else 50
    )
    expect(page.locator("#holds")).to_contain_text(HOSTILE)
    expect(page.locator(".node.fenced")).to_contain_text("repair:NoSchedule")
    expect(page.locator(".node[data-name=b]")).to_contain_text("cpu25%")

    running.write_policy("apiVersion: descheduler/v1alpha2\nkind: DeschedulerPolicy\nprofiles: 5\n")
    expect(page.locator("#alerts")).to_contain_text("The last good policy stays in force")
    running.write_policy(policy(profiles=[profile("RemoveFailedPods", name="next")]))
    expect(page.locator("#policy")).to_contain_text("profile next")
    expect(page.locator("#alerts")).to_be_empty()
    running.stop()
    expect(page.locator("#state")).to_have_text("No answer from the controller")


def test_a_real_controller_shows_its_pauses_and_trials(cluster, controller, page):
    cluster.add_nodes("a", "b")
    cluster.deploy(pod("victim", "a"))
    namespace = cluster.api.get("/api/v1/namespaces/kube-system")
    cluster.annotate(namespace, {PAUSED: HOSTILE})
    cluster.taint("a", "repair")
    profiles = [
        profile(TAINTS, name="live") | {"paused": True},
        profile(TAINTS, name="new") | {"dryRun": True},
    ]
    port = free_port()
    controller(policy(profiles=profiles), f"--status-port={port}")
    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.locator("#state .pill")).to_have_text(["Leader", "Synced", "Paused"])
    expect(page.locator("#alerts p")).to_contain_text([HOSTILE, "the profile 'live' is paused"])
    expect(page.locator("#holds")).to_contain_text("reconciler resume")
    assert page.evaluate("window.hacked") is None

    cluster.annotate(namespace, {PAUSED: None})
    expect(page.locator("#state .pill")).to_have_text(["Leader", "Synced"])
    expect(page.locator("#evictions .pill")).to_have_text(["dry run"])
    expect(page.locator("#policy .pill")).to_have_text(["paused", "dry run"])
    assert cluster.recorder.names == []


def test_text_from_the_cluster_stays_text(servers, page):
    tainted = node(HOSTILE, zone=HOSTILE, taints=[f"{HOSTILE}:NoSchedule"])
    local = replicas(HOSTILE, HOSTILE, volumes=[{"name": "tmp", "emptyDir": {}}])
    simulation = Simulation(tainted, node("b"), *local).start(policy(TAINTS))
    words = "namespace pod node profile strategy id reason trigger destination obstacle"
    entry = dict.fromkeys(words.split(), HOSTILE) | {"at": START, "reactionMs": 5, "args": [HOSTILE]}
    rules = {"file": HOSTILE, "errors": [HOSTILE], "settings": [[HOSTILE, HOSTILE]], "instances": [entry]}
    state = {"leader": False, "holder": HOSTILE, "blind": HOSTILE, "checksOff": {HOSTILE: HOSTILE}}
    page.goto(servers.serve(source_of(simulation, evictions=[entry], policy=rules, **state)))
    for part in ("state", "alerts", "nodes", "evictions", "holds", "policy"):
        expect(page.locator(f"#{part}")).to_contain_text(HOSTILE)
    page.locator(".node.fenced").hover()
    expect(page.locator("#node-detail")).to_contain_text(HOSTILE)
    assert page.locator("body img, body script").count() == 0
    assert page.evaluate("window.hacked") is None
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_5000_nodes_fit_one_screen_and_can_be_searched(servers, page):
    nodes = [node(f"n{i}", zone=f"zone-{i % 3}", taints=["repair"] * (i < 150)) for i in range(5000)]
    local = [{"name": "tmp", "emptyDir": {}}]
    pods = [each for i in range(150) for each in replicas(f"app{i}", f"n{i}", cpu="7", volumes=local)]
    simulation = Simulation(*nodes, *pods).start(policy(TAINTS))
    page.goto(servers.serve(source_of(simulation)))
    expect(page.locator(".node")).to_have_count(5000)
    assert page.locator("#nodes").bounding_box()["height"] < 650
    expect(page.locator(".node.level-4.fenced")).to_have_count(150)
    expect(page.locator("#holds tbody tr")).to_have_count(MOST_HOLD_ROWS)
    page.select_option("#measure", "memory")
    expect(page.locator(".node.level-0")).to_have_count(5000)

    page.fill("#search", "n4999")
    expect(page.locator("#node-detail")).to_contain_text("n4999: cpu 0%")
    expect(page.locator(".node:not(.faded)")).to_have_count(1)
    page.fill("#search", "app99-0")  # Beyond the rows that were sent.
    expect(page.locator("#holds tbody tr")).to_have_count(1)
    expect(page.locator("#holds")).to_contain_text("it has local storage")


def test_it_is_read_only_and_answers_to_local_names_alone(servers):
    address = urlsplit(servers.serve(source_of(Simulation(node("a")).start(policy(TAINTS))))).netloc

    def status(method, host):
        with closing(HTTPConnection(address, timeout=30)) as connection:
            connection.request(method, "/status.json", headers={"Host": host})
            return connection.getresponse().status

    assert [status("GET", "localhost:9"), status("GET", "example.test"), status("POST", address)] == [
        200,
        403,
        405,
    ]


def test_a_taken_port_names_the_flag(servers):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ServeError, match="--status-port"):
        servers.serve(None, taken.getsockname()[1])


def test_the_policy_is_shown_without_credentials():
    provider = {
        "source": "Prometheus",
        "prometheus": {"url": "https://me:hunter2@example.test/a?key=hunter2"},
    }
    settings = dict(describe_settings(loaded(policy(TAINTS, metricsProviders=[provider])), 300))
    assert settings["Prometheus"] == "https://example.test/a"
