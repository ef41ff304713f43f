// Asks the controller for its status while the tab is visible, and draws it.

import { breakable, byId, fill, make, number, pill, table } from "./dom.js";
import { openNode, showNodes } from "./nodes.js";

const EVERY_MS = 1000;
const PATIENCE_MS = 15000;
const OUTCOME_TONES = { helped: "good", futile: "bad", undone: "warn", stuck: "bad" };

let status = null;

const search = () => byId("search").value.trim();
const note = (text) => make("small", text);
const milliseconds = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const instance = (each) => each.strategy + (each.id ? ` (${each.id})` : "");
const onTrial = (each) => each.dryRun && pill("plain", "dry run");

function clock(seconds) {
  const time = new Date(seconds * 1000);
  const today = time.toDateString() === new Date(status.now * 1000).toDateString();
  return today ? time.toLocaleTimeString("en-GB") : time.toLocaleString("sv");
}

function matches(...fields) {
  const text = fields.join(" ").toLowerCase();
  return search().toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function role() {
  if (status.holder === null) return status.leader ? pill("good", "Active") : pill("warn", "Starting");
  if (status.leader) return pill("good", "Leader");
  return pill("warn", status.holder ? `Standby for ${status.holder}` : "Standby");
}

function showState() {
  fill("version", status.version);
  const sync = status.blind ? pill("bad", "Not synced") : pill("good", "Synced");
  const trials = new Set(status.policy.instances.filter((each) => each.dryRun).map((each) => each.profile)).size;
  const paused = status.paused.some((each) => each.profile === null);
  fill("state", role(), sync, status.dryRun && pill("warn", "Dry run"), paused && pill("warn", "Paused"), trials > 0 && pill("plain", `${trials} on trial`));
  fill(
    "alerts",
    status.blind && make("p.bad", `The watches are not in step: ${status.blind}`),
    ...status.paused.map((each) => make("p.warn", `Paused: ${each.why}. Lifted by ${each.liftedBy}.`)),
    ...status.policy.errors.map((error) => make("p.bad", `Policy refused: ${error}`)),
    ...status.policy.instances.filter((each) => each.switchedOff).map((each) => make("p.bad", `${instance(each)} in profile ${each.profile}: ${each.obstacle}`)),
    ...Object.entries(status.checksOff).map(([check, why]) => make("p.warn", `Off: ${check}. ${why}`)),
  );
}

function showFigures() {
  const reactions = status.evictions.filter((each) => !each.dryRun).map((each) => each.reactionMs).sort((a, b) => a - b);
  const figure = (value, label) => make("div", make("b", value), note(label));
  fill(
    "figures",
    figure(number(status.nodes.length), "nodes"),
    figure(number(status.pods), "pods"),
    figure(number(Object.values(status.heldBy).reduce((sum, count) => sum + count, 0)), "held"),
    figure(number(status.queue), "reviews waiting"),
    figure(reactions.length ? milliseconds(reactions[reactions.length >> 1]) : "none yet", "median recent reaction"),
  );
}

// An arrow leads only to a node that the replacement really has.
function route(from, landed, predicted) {
  return note(landed ? `${from} → ${landed}` : predicted ? `from ${from}; predicted: ${predicted}` : `from ${from}`);
}

function showUnderWay() {
  const rows = status.underWay
    .filter((each) => matches(each.pod, each.node, instance(each)))
    .map((each) => [make("time", clock(each.since)), [make("b", each.pod), route(each.node, "", each.predicted)], instance(each), each.step]);
  byId("under-way-section").hidden = !rows.length;
  fill("under-way", table(["Since", "Pod", "Wanted by", "Step"], rows, ""));
}

function showSavings() {
  const { awaiting, lastDay, onRecord } = status.savings;
  const priced = onRecord.money.length > 0;
  const price = (each) => `${each.hourly.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 4 })} ${each.currency}`;
  const row = (period, total) => {
    const devices = Object.entries(total.devices).map(([name, count]) => `${number(count)} ${name}`);
    const cells = [period, make("b", number(total.nodes)), [`${number(total.cpu)} CPU, ${number(Math.round(total.memory / 2 ** 30))} GiB`, note(devices.join(", "))]];
    const money = [make("b", total.money.map(price).join(" and ") || "-"), total.unpriced > 0 && note(`${number(total.unpriced)} with no known price`)];
    return priced ? [...cells, money] : cells;
  };
  byId("savings-section").hidden = !status.leader || !(awaiting || onRecord.nodes);
  fill("awaiting", awaiting > 0 && `Emptied, and awaiting removal: ${number(awaiting)}`);
  fill(
    "savings",
    table(
      ["Period", "Nodes removed", "They had", ...(priced ? ["They cost an hour"] : [])],
      onRecord.nodes ? [row("Last 24 hours", lastDay), row("All on record", onRecord)] : [],
      "An emptied node saves nothing until it is removed.",
    ),
    onRecord.nodes > 0 && note("Nodes added since are not deducted."),
  );
}

function showHistory() {
  const rows = status.history.map((each) => [
    make("time", clock(Date.parse(each.at) / 1000)),
    [make("b", `${each.namespace}/${each.pod}`), route(each.node, each.landed, each.outcome === "pending" && each.predicted)],
    [...breakable(instance(each)), note(each.reason)],
    each.trigger,
    [pill(OUTCOME_TONES[each.outcome] ?? "plain", each.outcome), note(each.why)],
  ]);
  const idle = status.dryRun ? "A dry run moves nothing." : status.leader ? "No move yet." : "The leader's page has the history.";
  fill("history", table(["Time", "Pod", "Why", "Trigger", "Outcome"], status.leader ? rows : [], search() ? "No move matches." : idle));
}

function showPretended() {
  const rows = status.evictions
    .filter((each) => (each.dryRun || status.dryRun) && matches(`${each.namespace}/${each.pod}`, each.node, each.profile, instance(each)))
    .map((each) => [
      make("time", clock(each.at)),
      [make("b", `${each.namespace}/${each.pod}`), route(each.node, "", each.destination)],
      [...breakable(instance(each)), onTrial(each), note(each.reason)],
      each.trigger,
    ]);
  byId("pretended-section").hidden = !rows.length;
  fill("pretended", table(["Time", "Pod", "Why", "Trigger"], rows, ""));
}

function showHolds() {
  const { groups, rows } = status.holds;
  const names = (each) => each.pods.join(", ") + (each.count > each.pods.length ? ` and ${number(each.count - each.pods.length)} more` : "");
  const lines = rows.map((each) => [
    make("time", clock(each.since)),
    [make("b", each.workload), note(names(each))],
    [...breakable(instance(each)), onTrial(each), note(each.reason)],
    [pill("warn", each.heldBy), note(each.why)],
    [each.liftedBy, each.until && note(clock(Date.parse(each.until) / 1000))],
  ]);
  const guards = Object.entries(status.heldBy).sort((a, b) => b[1] - a[1]);
  fill("guards", ...guards.map(([guard, count]) => pill("plain", `${guard} ${number(count)}`)));
  const none = search() ? "No hold matches." : status.leader ? "No pod is held." : "Only the leader reviews pods.";
  fill(
    "holds",
    table(["Since", "Workload", "Wanted by", "Held by", "Lifted by"], lines, none),
    groups > rows.length && make("p.empty", `${number(groups - rows.length)} more rows. Search to find a pod.`),
  );
}

function showPolicy() {
  const { file, instances, settings } = status.policy;
  const strategy = (each) =>
    make(
      "div.strategy",
      make("b", ...breakable(instance(each))),
      note(`profile ${each.profile}`),
      onTrial(each),
      each.paused && pill("warn", "paused"),
      ...each.args.map((line) => make("code", line)),
      each.obstacle && make("p.warn", `Cannot act: ${each.obstacle}`),
    );
  fill(
    "policy",
    note(file),
    Object.assign(make("div.strategies", ...instances.map(strategy)), { tabIndex: 0 }),
    make("h3", "Limits and guards"),
    make("dl", ...settings.flatMap(([name, value]) => [make("dt", ...breakable(name)), make("dd", value)])),
  );
}

function draw() {
  if (!status) return;
  showState();
  showFigures();
  showUnderWay();
  showSavings();
  showNodes(status.nodes, status.openNode, search(), matches);
  showHistory();
  showPretended();
  showHolds();
  showPolicy();
}

async function refresh() {
  try {
    const query = new URLSearchParams({ search: search(), node: openNode });
    const response = await fetch(`status.json?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    status = await response.json();
    document.body.classList.remove("stale");
  } catch {
    document.body.classList.add("stale");
    fill("state", pill("bad", "No answer from the controller"));
    return;
  }
  draw();
}

async function follow() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(follow, EVERY_MS);
  }
}

const redraw = () => document.body.classList.contains("stale") || draw();
for (const id of ["search", "measure"]) byId(id).addEventListener("input", redraw);
document.addEventListener("choice", redraw);
follow();
