// The list of nodes. Each is a button that opens its pods and their holds.

import { byId, fill, make, number, pill } from "./dom.js";

const PAGE = 100;
const MOST_KINDS = 3;
const LEVELS = [20, 40, 60, 80, 95];
const RESOURCES = { cpu: "cpu", memory: "memory", slots: "pods" };
const order = new Intl.Collator("en", { numeric: true }).compare;

let items = new Map();
let most = PAGE;
export let openNode = "";

const level = (share) => `level-${LEVELS.filter((bound) => share >= bound).length}`;
const changed = () => document.dispatchEvent(new Event("choice"));

function read([name, zone, state, taints, cpu, memory, slots, pods, held, ...devices]) {
  const kinds = devices.map(([kind, used, total]) => ({ kind, used, total, share: (100 * used) / Math.max(total, 1) }));
  kinds.sort((a, b) => b.share - a.share || order(a.kind, b.kind));
  const node = { name, zone, state, taints, cpu, memory, slots, pods, held, kinds };
  node.devices = kinds[0]?.share ?? -1; // A node with idle devices sorts ahead of one with none.
  node.fullest = Math.max(cpu, memory, slots, node.devices);
  return node;
}

function gauge(label, share, text = `${share}%`) {
  const bar = make(`span.${level(share)}`);
  bar.style.width = `${Math.min(share, 100)}%`;
  return make("span.gauge", make("small", label), make("span.track", bar), make("small", text));
}

// A closed row shows only its fullest kinds.
function deviceGauges(kinds, isOpen) {
  const shown = isOpen ? kinds : kinds.slice(0, MOST_KINDS);
  return make(
    "span.devices",
    ...shown.map((each) => gauge(each.kind, each.share, `${number(each.used)} of ${number(each.total)}`)),
    shown.length < kinds.length && make("small", `and ${number(kinds.length - shown.length)} more`),
  );
}

function summary(node, isOpen) {
  return [
    make("span", make("b", node.name), make("small", node.zone)),
    ...Object.entries(RESOURCES).map(([key, label]) => gauge(label, node[key])),
    node.kinds.length > 0 && deviceGauges(node.kinds, isOpen),
    make(
      "span.facts",
      make("small", `${number(node.pods)} ${node.pods === 1 ? "pod" : "pods"}`),
      node.held > 0 && pill("warn", `${number(node.held)} held`),
      node.state && pill(node.state === "not ready" ? "bad" : "warn", node.state),
      node.taints && make("small.warn", node.taints),
    ),
  ];
}

function podLine(pod) {
  const holds = pod.holds.map((hold) =>
    make("small", pill("warn", hold.heldBy), ` ${hold.strategy}${hold.dryRun ? ", on trial" : ""}: ${hold.why}; lifted by ${hold.liftedBy}`),
  );
  return make("li", pod.name, pod.state && pill("plain", pod.state), ...holds);
}

function newItem(name) {
  const button = make("button.node");
  button.type = "button";
  button.dataset.name = name;
  button.addEventListener("click", () => {
    openNode = openNode === name ? "" : name;
    changed();
  });
  return make("li", button, make("ul.pods"));
}

// Rows keep their elements, since a row that was made afresh would lose the keyboard's focus.
function arrange(wanted) {
  const list = byId("nodes");
  if (wanted.length === list.children.length && wanted.every((item, place) => list.children[place] === item)) return;
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  list.replaceChildren(...wanted);
  focused?.focus({ preventScroll: true });
}

export function showNodes(rows, [answeredFor, pods], search, matches) {
  const measure = byId("measure").value;
  const isExact = (node) => node.name.toLowerCase() === search.toLowerCase();
  const byMeasure = (a, b) => (measure === "name" ? 0 : b[measure] - a[measure]);
  const nodes = rows.map(read);
  const hasDevices = nodes.some((node) => node.kinds.length);
  byId("by-devices").hidden = byId("by-devices").disabled = !hasDevices;
  const found = nodes.filter((node) => matches(node.name, node.zone, node.state, node.taints, ...node.kinds.map((each) => each.kind)));
  found.sort((a, b) => isExact(b) - isExact(a) || byMeasure(a, b) || order(a.name, b.name));
  const shown = found.slice(0, most);

  items = new Map(shown.map((node) => [node.name, items.get(node.name) ?? newItem(node.name)]));
  for (const node of shown) {
    const [button, list] = items.get(node.name).children;
    const isOpen = node.name === openNode;
    fill(button, ...summary(node, isOpen));
    button.setAttribute("aria-expanded", isOpen);
    list.hidden = !isOpen;
    const lines = !isOpen ? [] : answeredFor !== openNode ? [make("li", "Loading")] : pods.map(podLine);
    fill(list, ...(isOpen && !lines.length ? [make("li", "No pods")] : lines));
  }
  arrange([...items.values()]);
  const none = search ? "No node matches." : "No nodes yet.";
  const count = `${number(shown.length)} of ${number(found.length)}${search ? " that match" : ""}`;
  const legend = `The bars are requests as a share of allocatable${hasDevices ? ", and devices in use" : ""}.`;
  fill("node-count", found.length ? `${count}. ${legend}` : none);
  byId("more-nodes").hidden = found.length <= most;
}

byId("more-nodes").addEventListener("click", () => {
  const first = most;
  most += PAGE;
  changed();
  byId("nodes").children[first]?.firstChild.focus();
});
