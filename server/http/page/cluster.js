// The live part of the page: the charts, the servers and the list of tables.
import { LiveChart } from "./charts.js";
import {
  ask, byId, bytes, counted, decoded, headings, link, make, milliseconds, number, percent, place,
  printable, short, tableIn, whole,
} from "./common.js";

const HISTORY_SECONDS = 300;
const samples = [];

const charts = [
  new LiveChart("Rows a second", short, [
    ["read", (load) => load.rows_read_per_second],
    ["written", (load) => load.rows_written_per_second],
  ]),
  new LiveChart("Latency, 99th percentile", milliseconds, [
    ["lookup", (load) => load.lookup_latency?.p99_ms],
    ["write", (load) => load.write_latency?.p99_ms],
  ]),
  new LiveChart("Cache hits", percent, [["", (load) => load.cache_hit_ratio]], () => 1),
  new LiveChart("Memory", bytes, [
    ["resident", (load) => load.resident_bytes],
    ["cache", (load) => load.cache_bytes],
  ], (load) => load.memory_budget || 1),
];

function age(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60], ["s", 0]].find(
    ([, least]) => seconds >= 2 * least,
  );
  return `${Math.floor(seconds / (size || 1))} ${unit}`;
}

const SERVER_COLUMNS = {
  Server: (server) => server.address,
  Up: (server) => age(server.uptime_seconds),
  Shards: ({ load }) => whole(load.shards),
  "Calls/s": ({ load }) => short(load.lookups_per_second + load.writes_per_second),
  "Errors/s": ({ load }) => short(load.errors_per_second),
  "Cache hits": ({ load }) => percent(load.cache_hit_ratio),
  Memory: ({ load }) => `${bytes(load.resident_bytes)} of ${bytes(load.memory_budget)}`,
  Log: ({ load }) => percent(load.log_bytes / load.log_capacity),
  Disk: ({ load }) => bytes(load.database_bytes),
  CPU: ({ load }) => `${Math.round(100 * load.cpu_cores)}%`,
};

const TABLE_COLUMNS = {
  Namespace: (table) => table.namespace,
  Dim: (table) => whole(table.dim),
  Rows: (table) => whole(table.rows_stored),
  Step: (table) => whole(table.step),
  "Pushes/s": (table) => short(table.pushes_per_second),
  "Rows read/s": (table) => short(table.rows_read_per_second),
  "Rows written/s": (table) => short(table.rows_written_per_second),
  "Gradient norm": (table) => number(table.gradient_norm),
  Staleness: (table) => table.staleness?.toFixed(1) ?? "–",
  "Written by": (table) => printable(table.writers.join("; ")) || "–",
};

function serverRow(server, columns) {
  if (server.error === undefined) {
    return make("tr", ...columns.map((name) => make("td", SERVER_COLUMNS[name](server))));
  }
  const cause = make("td", server.error);
  cause.colSpan = columns.length - 1;
  return make("tr.error", make("td", server.address), cause);
}

// By table, as the address has it. The rows stay in place, so that a click or the focus is not lost at an update.
let tableRows = new Map();

function showTables(tables) {
  const names = tables.map((table) => tableIn(table.namespace, encodeURIComponent(table.name)));
  if (names.join() !== [...tableRows.keys()].join()) {
    const cells = () => Object.keys(TABLE_COLUMNS).map(() => make("td"));
    tableRows = new Map(names.map((name) => [name, make("tr", make("td", link(name)), ...cells())]));
    byId("tables").replaceChildren(byId("tables").firstChild, ...tableRows.values());
  }
  tables.forEach((table, i) => {
    Object.values(TABLE_COLUMNS).forEach((text, column) => {
      tableRows.get(names[i]).cells[column + 1].textContent = text(table);
    });
  });
  markPicked();
}

function markPicked() {
  const { table } = place();
  for (const [name, row] of tableRows) {
    row.classList.toggle("picked", table !== undefined && decoded(name) === decoded(table));
  }
  const hint = table === undefined ? "Choose a table to see its norms and to search its rows." : "";
  byId("tables-note").textContent = tableRows.size === 0 ? "There are no tables yet." : hint;
}

function showHealth(good, text) {
  Object.assign(byId("health"), { className: `badge ${good ? "good" : "error"}`, textContent: text });
}

function show({ time, cluster_id, total, servers, tables, confined_to }) {
  const up = servers.filter((server) => server.error === undefined);
  const all = counted(servers.length, "server");
  const down = servers.length - up.length;
  showHealth(down === 0, down === 0 ? `${all} up` : `${down} of ${all} down`);
  const versions = [...new Set(up.map((server) => server.version))].join(", ");
  byId("cluster").textContent = `cluster ${cluster_id} · version ${versions}`;

  if (time !== samples.at(-1)?.time) samples.push({ ...total, time });
  while (Math.abs(samples[0].time - time) > HISTORY_SECONDS) samples.shift();
  for (const chart of charts) chart.draw(samples);
  // A token that is confined to a namespace gets no figure in which the others have a part.
  for (const chart of charts.slice(1)) chart.node.hidden = confined_to !== "";
  const columns = Object.keys(SERVER_COLUMNS).slice(0, confined_to === "" ? undefined : 2);
  const rows = servers.map((server) => serverRow(server, columns));
  byId("servers").replaceChildren(headings(columns), ...rows);
  byId("tables").classList.toggle("one-namespace", tables.every((table) => table.namespace === "default"));
  showTables(tables);
}

byId("charts").append(...charts.map((chart) => chart.node));
byId("tables").append(headings(["Table", ...Object.keys(TABLE_COLUMNS)]));
addEventListener("hashchange", markPicked);
for (;;) {
  const second = new Promise((wake) => setTimeout(wake, 1000));
  try {
    show(await ask("activity", AbortSignal.timeout(15_000)));
  } catch (error) {
    showHealth(false, `No answer: ${error.message}`);
  }
  await second;
}
