// What the page's parts share. Names and keys reach the document only as text nodes: the server's
// policy makes the browser refuse any string as markup.

export const byId = (id) => document.getElementById(id);

// `tag` may end in classes, as in "div.card.wide". A child is a node or text.
export function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = ["svg", "path"].includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

export const headings = (names) => make("tr", ...names.map((name) => make("th", name)));

export async function ask(path, signal) {
  // A relative address would inherit a login that is in the page's, and fetch refuses those.
  const reply = await fetch(new URL(`api/${path}`, location.origin + location.pathname), { signal });
  if (!reply.ok) throw new Error((await reply.text()).trim());
  return reply.json();
}

// Control characters and marks of direction become escapes, as on the command line.
export const printable = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, (c) => {
    const hex = c.charCodeAt(0).toString(16);
    return c < "\x80" ? `\\x${hex.padStart(2, "0")}` : `\\u${hex.padStart(4, "0")}`;
  });

// What is shown is in the address, as #table=NAME&namespace=NAME&key=KEY. All stay percent-encoded,
// since a key may be any bytes. A `table` is its name, followed by the parameter for its namespace
// unless that is the default one.
export function tableIn(namespace, name) {
  return [undefined, "default"].includes(namespace) ? name : `${name}&namespace=${namespace}`;
}

export const nameOf = (table) => decoded(table.split("&")[0]);

export function place() {
  const parts = location.hash.slice(1).split("&").map((part) => part.split("="));
  const { table, namespace, key } = Object.fromEntries(parts);
  return { table: table === undefined ? table : tableIn(namespace, table), key };
}

export function decoded(encoded) {
  try {
    return printable(decodeURIComponent(encoded));
  } catch {
    return encoded.replace(/%([0-9a-f]{2})/gi, (_, hex) => {
      const code = parseInt(hex, 16);
      return code < 0x80 ? printable(String.fromCharCode(code)) : `\\x${hex.toLowerCase()}`;
    });
  }
}

export function link(table, key) {
  const text = key === undefined ? nameOf(table) : decoded(key);
  const node = text === "" ? make("a.quiet", "(empty)") : make("a.name", text);
  node.href = key === undefined ? `#table=${table}` : `#table=${table}&key=${key}`;
  node.title = text;
  return node;
}

// Each of these shows a dash for what has not been measured.
const measured = (format) => (value) => (value === undefined ? "–" : format(value));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const short = measured((value) => compact.format(value));
export const whole = measured((value) => BigInt(value).toLocaleString("en"));
export const percent = measured((share) => `${Math.floor(1000 * share) / 10}%`);
export const milliseconds = measured((value) => `${short(value)} ms`);
export const number = measured((value) => {
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-3 || size >= 1e6)
    ? value.toExponential(2)
    : String(Number(value.toPrecision(4)));
});
export const bytes = measured((count) => {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; count >= 1024 && unit + 1 < units.length; unit++) count /= 1024;
  return `${Number(count.toFixed(count < 100 ? 1 : 0))} ${units[unit]}`;
});
export const counted = (count, noun) => `${whole(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;
