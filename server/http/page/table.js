// The chosen table: its stats, and the search for a row.
import { barChart, strip } from "./charts.js";
import {
  ask, byId, bytes, counted, decoded, headings, link, make, nameOf, number, place, whole,
} from "./common.js";

// Shows in `note` how a read is going. The reads of one part go one at a time, since each may have
// the servers walk a table, and one that has been overtaken shows nothing.
function reader(note) {
  let latest;
  let queue = Promise.resolve();
  const say = (className, textContent) => Object.assign(note, { className, textContent });
  return (read) => {
    latest = read;
    say("quiet", "Reading…");
    const current = () => latest === read;
    queue = queue
      .then(() => current() && read(current))
      .then(
        () => current() && say("", ""),
        (error) => current() && say("error", error.message),
      );
  };
}

// A key comes in base64.
function rowLink(table, { id, key }) {
  if (key === undefined) return link(table, id);
  const escape = (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return link(table, atob(key).replace(/[^\w.-]/g, escape));
}

function rowList(table, rows, title, heading, text) {
  const line = (row) => make("tr", make("td", rowLink(table, row)), make("td", text(row)));
  return make("table", headings([title, heading]), ...rows.map(line));
}

function normsCard({ min, mean, max, zeros, edges, counts }) {
  const bars = counts.map((count, i) => [
    Number(count),
    `${number(edges[i])} to ${number(edges[i + 1])}: ${counted(count, "row")}`,
  ]);
  const ticks = edges.length === 0 ? [] : [0, 0.25, 0.5, 0.75, 1];
  const labels = ticks.map((at) => number(edges[0] * (edges.at(-1) / edges[0]) ** at));
  const ofZeros = zeros === "0" ? "" : `, with ${counted(zeros, "row")} of zeros`;
  const title = `Norms: ${number(min)} to ${number(max)}, mean ${number(mean)}${ofZeros}`;
  return make("section.card.wide", make("h3", title), ...barChart(bars, labels));
}

function shardsCard({ shards, rows }) {
  const bars = shards.map((shard, i) => [
    Number(shard.rows),
    `Shard ${i} on ${shard.server}: ${counted(shard.rows, "row")}`,
  ]);
  const above = Math.max(...bars.map(([count]) => count)) / (rows / shards.length) - 1;
  const title = `Shards: the fullest is ${(100 * above).toFixed(1)}% above the mean`;
  return make("section.card", make("h3", title), ...barChart(bars, ["0", `${shards.length - 1}`]));
}

function showStats(table, stats) {
  const { spec, step } = stats.table;
  byId("table-spec").textContent = [
    counted(stats.rows, "row"),
    bytes(Number(stats.bytes)),
    spec.pattern ? `sparse, ${whole(spec.pattern.nnz)} entries` : `dim ${whole(spec.dim)}`,
    spec.dtype.replace("DTYPE_", "").toLowerCase(),
    Object.keys(spec.optimizer)[0],
    `as of step ${whole(step)}`,
  ].join(" · ");
  if (stats.rows === "0") return byId("stats").replaceChildren();
  const card = (...list) => make("section.card", rowList(table, ...list));
  byId("stats").replaceChildren(
    normsCard(stats.norms),
    shardsCard(stats),
    card(stats.largest, "Largest", "Norm", (row) => number(row.norm)),
    card(stats.most_updated, "Most updated", "Updates", (row) => whole(row.updates)),
    card(stats.stalest, "Stalest", "Last step", (row) => whole(row.last_step)),
  );
}

function tensor(name, values, columns = []) {
  if (values.length === 0) return "";
  const texts = values.map((value, i) => (i in columns ? `${columns[i]}:${value}` : value));
  if (values.length === 1) return make("p.quiet", `${name}: ${texts[0]}`);
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const summary = make("summary", `${name}: ${number(low)} to ${number(high)}`, strip(values));
  return make("details", summary, make("p", texts.join(" ")));
}

function showRow(key, row) {
  const written = new Date(1000 * row.write_time).toLocaleString();
  const history = row.stored
    ? `${counted(row.updates, "update")} · last written in step ${whole(row.last_step)}, ${written}`
    : "not stored";
  byId("row").replaceChildren(
    make("p", make("b.name", decoded(key)), make("span.quiet", ` · norm ${number(row.norm)} · ${history}`)),
    tensor("values", row.values, row.columns),
    ...row.state.map(({ name, values }) => tensor(`optimizer's ${name}`, values, row.columns)),
  );
}

const readStats = reader(byId("stats-note"));
const readRow = reader(byId("row-note"));
let shownTable;

function visit(again) {
  const { table, key } = place();
  byId("table").hidden = table === undefined;
  const changed = table !== shownTable;
  shownTable = table;
  if (table === undefined) return;
  if (changed) {
    byId("table-name").replaceChildren(make("span.name", nameOf(table)));
    for (const id of ["table-spec", "stats"]) byId(id).replaceChildren();
  }
  if (changed || again) {
    readStats(async (current) => {
      const stats = await ask(`stats?table=${table}`);
      if (current()) showStats(table, stats);
    });
  }

  byId("key").value = decoded(key ?? "");
  for (const id of ["row", "nearest"]) byId(id).replaceChildren();
  readRow(async (current) => {
    if (key === undefined) return;
    const query = `table=${table}&key=${key}`;
    const [row] = (await ask(`row?${query}`)).rows;
    if (!current()) return;
    showRow(key, row);
    if (!row.stored || row.norm === 0 || row.columns.length > 0) return;
    const { neighbors } = await ask(`nearest?${query}`);
    if (!current()) return;
    const score = (neighbor) => neighbor.score.toFixed(4);
    byId("nearest").replaceChildren(rowList(table, neighbors, "Nearest", "Cosine", score));
  });
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const { table, key } = place();
  // The box shows a key with escapes, which must not be taken for another key.
  if (key !== undefined && byId("key").value === decoded(key)) return visit(false);
  location.hash = `table=${table}&key=${encodeURIComponent(byId("key").value)}`;
});
byId("refresh").addEventListener("click", () => visit(true));
addEventListener("hashchange", () => visit(false));
visit(false);
