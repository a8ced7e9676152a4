// Items as cards, and grids of them that grow a page at a time.

import * as api from "./api.js";
import { button, counted, fill, h, icon, number, size } from "./dom.js";
import { address, searching } from "./place.js";
import { failure } from "./states.js";

export const PAGE = 60;
const ATTRIBUTES_ON_A_CARD = 2;

const loaders = new WeakMap();
const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearby.unobserve(target);
      loaders.get(target)();
    }
  },
  { rootMargin: "600px" },
);

/** Shows a file in a frame, or else says that there is nothing to show. */
export async function paint(frame, file, absent) {
  const image = h("img", { alt: "", draggable: false });
  try {
    image.src = URL.createObjectURL(await file);
    await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
    frame.prepend(image);
  } catch {
    frame.prepend(h("span.absent", icon("picture"), absent));
  }
  URL.revokeObjectURL(image.src);
  frame.classList.remove("waiting");
}

/** It is fetched, since an <img> cannot send the key, and only once it is near the screen. */
export function thumbnail(collection, id) {
  if (!collection.model) return h("div.frame.bare");
  const frame = h("div.frame.waiting");
  loaders.set(frame, () => paint(frame, api.thumbnail(collection.name, id), "No thumbnail"));
  nearby.observe(frame);
  return frame;
}

/** An id without its folders, or the digest that an upload's id ends with. */
export const shortName = (id) =>
  id
    .replace(/(?<=.)@[0-9a-f]{12}$/, "")
    .split("/")
    .findLast(Boolean) ?? id;

function worded(name, value) {
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value !== "number") return String(value);
  // These two are what `lookalike add` records.
  if (name === "bytes" && value >= 0) return size(value);
  if (name === "modified" && value > 1e8 && value < 1e10) {
    return new Date(value * 1000).toLocaleDateString(undefined, { dateStyle: "medium" });
  }
  return String(value);
}

export function attributeList(attributes = {}, most = Infinity) {
  const isOurs = ([name]) => ["bytes", "modified"].includes(name);
  const entries = Object.entries(attributes).sort((a, b) => isOurs(a) - isOurs(b));
  const row = ([name, value]) => h("div", h("dt", name), h("dd", worded(name, value)));
  return entries.length > 0 && h("dl", entries.slice(0, most).map(row));
}

export function card({ place, collection }, { id, distance, score, attributes = {} }, ...captions) {
  const frame = thumbnail(collection, id);
  if (score !== undefined) {
    const title = "How well the shared part agrees, from 0 to 1";
    frame.append(h("span.distance", { title }, "score ", h("b", score.toFixed(2))));
  } else if (distance !== undefined) {
    const title = `${number(distance)} of ${counted(collection.bits, "bit")} differ`;
    frame.append(
      h("span.distance", { title }, h("b", number(distance)), distance === 1 ? " bit" : " bits"),
    );
  }
  const exact = Object.entries(attributes).map(
    ([name, value]) => `${name} = ${JSON.stringify(value)}`,
  );
  const title = [id, ...exact].join("\n").slice(0, 2000);
  return h(
    "a.card",
    { href: address(searching(place, { id })), title },
    frame,
    h("span.name", shortName(id)),
    captions,
    attributeList(attributes, ATTRIBUTES_ON_A_CARD),
  );
}

/** Cards that the arrow keys move among. */
export const grid = (cards) => h("div.grid", { onkeydown: move }, cards);

function move(event) {
  const cards = [...event.currentTarget.children];
  const across = cards.filter((card) => card.offsetTop === cards[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  const next = cards[cards.indexOf(event.target) + step];
  if (!next || event.altKey || event.metaKey) return;
  event.preventDefault();
  next.focus();
}

/**
 * `load(token)` gives `{ items, token }`, `report(count, hasMore)` hears of each page or of a first
 * that failed, and `empty()` is shown if there is nothing.
 */
export function pages(context, { load, report, empty }) {
  const cards = grid([]);
  const blank = () => h("div.card", h("div.frame.waiting"), h("span.name", "\u00a0"));
  const blanks = Array.from({ length: Math.min(context.collection.count, 15) }, blank);
  const element = h("div.pages", { "aria-busy": true }, h("div.grid", blanks));
  const footer = h("div.more");

  async function grow(token) {
    const isFirst = token === undefined;
    fill(footer, icon("spinner"));
    try {
      const page = await load(token);
      const added = page.items.map((item) => card(context, item));
      cards.append(...added);
      fill(footer, page.token && button("Show more", () => grow(page.token)));
      if (isFirst) fill(element, added.length ? [cards, footer] : empty());
      else added[0]?.focus({ preventScroll: true });
      report(cards.children.length, Boolean(page.token));
    } catch (error) {
      if (isFirst) report(0, false);
      fill(
        isFirst ? element : footer,
        isFirst ? failure(error) : failure(error, () => grow(token)),
      );
    }
    element.removeAttribute("aria-busy");
  }
  grow();
  return element;
}
