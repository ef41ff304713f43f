// The map of nodes: a card each in a small cluster, a square each in a large one.

import { byId, make, number } from "./dom.js";

const MOST_CARDS = 24;
const MOST_LARGE_SQUARES = 600;
const LEVELS = [20, 40, 60, 80, 95];
const RESOURCES = ["cpu", "memory", "pods"];
const order = new Intl.Collator("en", { numeric: true }).compare;

let layout = null;
let cells = new Map();
let pointedAt = null;

const level = (share) => `level-${LEVELS.filter((bound) => share >= bound).length}`;

function read([name, zone, state, taints, cpu, memory, pods]) {
  return { name, zone, state, taints, cpu, memory, pods, fullest: Math.max(cpu, memory, pods) };
}

function describe(node) {
  const shares = RESOURCES.map((name) => `${name} ${node[name]}%`);
  return `${node.name}: ${[...shares, node.state, node.taints].filter(Boolean).join(", ")}`;
}

function layOut(nodes, size) {
  const zones = new Map();
  cells = new Map();
  const zoneOf = (node) => (size === "cards" ? "" : node.zone);
  for (const node of nodes.toSorted((a, b) => order(zoneOf(a), zoneOf(b)) || order(a.name, b.name))) {
    const element = make("div");
    element.dataset.name = node.name;
    cells.set(node.name, { element });
    const zone = zoneOf(node);
    if (!zones.has(zone)) zones.set(zone, make(`div.${size}`));
    zones.get(zone).append(element);
  }
  const heading = (zone, grid) => make("h3", zone || "No zone", make("small", number(grid.childElementCount)));
  const parts = [...zones].map(([zone, grid]) => make("div", zones.size > 1 && heading(zone, grid), grid));
  byId("nodes").replaceChildren(...(parts.length ? parts : [make("p.empty", "No nodes yet.")]));
}

function card(node) {
  const bars = RESOURCES.map((name) => {
    const bar = make(`span.${level(node[name])}`);
    bar.style.width = `${Math.min(node[name], 100)}%`;
    return make("div.gauge", make("small", name), make("span.track", bar), make("small", `${node[name]}%`));
  });
  return [make("b", node.name), ...bars, make("small.note", node.state || node.taints || node.zone)];
}

function showDetail(found) {
  const node = cells.get(pointedAt)?.node ?? (found?.length === 1 ? found[0] : null);
  byId("node-detail").textContent = node ? describe(node) : "Requests as a share of allocatable. Point at a node, or search for it.";
}

export function showNodes(rows, matches) {
  const nodes = rows.map(read);
  const size = nodes.length <= MOST_CARDS ? "cards" : nodes.length <= MOST_LARGE_SQUARES ? "large" : "small";
  const wanted = JSON.stringify(nodes.map((node) => [node.name, node.zone]));
  if (layout !== wanted) layOut(nodes, size);
  layout = wanted;

  const measure = byId("measure").value;
  const found = new Set(nodes.filter((node) => matches(node.name, node.zone, node.state, node.taints)));
  for (const node of nodes) {
    const cell = cells.get(node.name);
    const state = node.state === "not ready" ? "down" : node.state || node.taints ? "fenced" : "";
    const shade = size === "cards" ? "" : level(node[measure]);
    const classes = `node ${shade} ${state} ${found.size && !found.has(node) ? "faded" : ""}`;
    if (cell.element.className !== classes) cell.element.className = classes;
    if (size === "cards" && (!cell.node || describe(cell.node) !== describe(node))) {
      cell.element.replaceChildren(...card(node));
    }
    cell.node = node;
  }
  byId("measure").parentElement.hidden = size === "cards";
  showDetail([...found]);
}

byId("nodes").addEventListener("pointerover", (event) => {
  pointedAt = event.target.closest(".node")?.dataset.name ?? pointedAt;
  showDetail();
});
byId("nodes").addEventListener("pointerleave", () => (pointedAt = null));
