// Shows the view that the address names, and keeps the header in step with it.

import { add, addFiles } from "./add.js";
import * as api from "./api.js";
import { browse } from "./browse.js";
import { counted, fill, h } from "./dom.js";
import { duplicates } from "./duplicates.js";
import { listen } from "./files.js";
import { match } from "./match.js";
import { addressOf, go, here, token } from "./place.js";
import { search, searchWithFirst } from "./search.js";
import { failure, keyForm, state } from "./states.js";

const VIEWS = new Map(Object.entries({ search, match, browse, duplicates, add }));
const VISITS_KEPT = 20;
const RETRY_MILLISECONDS = 1000;

const [main, nav, chooser] = ["main", "nav", "#collection"].map((name) =>
  document.querySelector(name),
);

/** Recent entries of the history, as they were left, for the back button. */
const visits = new Map();
let shown;
let latest;

async function show() {
  if (shown) Object.assign(shown, { scroll: scrollY, focus: document.activeElement });
  const attempt = (latest = token());
  const visit = visits.get(history.state) ?? (await open(here()));
  if (attempt !== latest) return;
  if (visit.isStarting) setTimeout(() => attempt === latest && show(), RETRY_MILLISECONDS);
  if (visit.isStarting && shown?.isStarting) return;

  visit.element ??= VIEWS.get(visit.place.view)(visit);
  // The add view draws itself from its queue, and has nothing else to remember.
  if (visit.collection && visit.place.view !== "add" && !visits.has(history.state)) {
    history.replaceState(attempt, "");
    visits.set(attempt, visit);
    if (visits.size > VISITS_KEPT) visits.delete(visits.keys().next().value);
  }
  const [isFirst, focused] = [!shown, document.activeElement.id];
  shown = visit;
  showHeader(visit);
  fill(main, visit.element);
  const fresh = main.querySelector("#key") ?? document.getElementById(focused);
  const title = isFirst ? null : main.querySelector("h1");
  (main.contains(visit.focus ?? null) ? visit.focus : (fresh ?? title))?.focus({
    preventScroll: true,
  });
  scrollTo(0, visit.scroll ?? 0);
}

/** What a view needs, or else an element that says why there can be none. */
async function open(place) {
  if (!VIEWS.has(place.view)) place.view = "search";
  let server, collections;
  try {
    [server, collections] = await Promise.all([api.json("server"), api.collections()]);
  } catch (error) {
    if (error.status === "UNAUTHENTICATED") return { place, element: keyForm() };
    if (error.status !== "UNAVAILABLE") return { place, element: failure(error) };
    const element = state("spinner", "One moment", error.message);
    return { place, element, isStarting: true };
  }
  const named = (name) => collections.find((c) => c.name === name || c.aliases.includes(name));
  const filled = collections.filter(({ count }) => count > 0);
  const usual = filled.includes(named("default")) ? named("default") : filled[0];
  const collection = place.collection
    ? named(place.collection)
    : (usual ?? named("default") ?? collections[0]);
  if (!collection) return { place, collections, element: noCollection(place, collections) };
  return {
    place: { ...place, collection: place.collection || collection.name },
    server,
    collections,
    collection,
  };
}

function noCollection(place, collections) {
  if (collections.length > 0) {
    return state(
      "warning",
      "No such collection",
      `There is no “${place.collection}”. Choose another above.`,
    );
  }
  const text = ["Make one with ", h("code", "lookalike collection create --server …"), "."];
  return state("picture", "There are no collections yet", text);
}

function showHeader({ place, collections = [], collection }) {
  nav.hidden = !collection;
  for (const tab of nav.children) {
    tab.href = addressOf(tab.dataset.view, place);
    tab.setAttribute("aria-current", tab.dataset.view === place.view ? "page" : "false");
  }
  const option = ({ name, count }) =>
    h("option", { value: name }, `${name} · ${counted(count, "item")}`);
  const prompt = !collection && h("option", { value: "", disabled: true }, "Collection");
  fill(chooser, prompt, collections.map(option));
  chooser.value = collection?.name ?? "";
  chooser.hidden = collections.length === 0;
  const view = nav.querySelector("[aria-current=page]").textContent;
  document.title = collection ? `${view} · ${collection.name} · Lookalike` : "Lookalike";
}

function dropTarget() {
  const visit = shown;
  if (!visit?.collection?.model) return null;
  const isAdding = visit.place.view === "add" || visit.collection.count === 0;
  if (!isAdding) {
    const hint = visit.place.view === "match" ? "Drop to match" : "Drop to search";
    return { hint, receive: searchWithFirst };
  }
  if (!visit.server.may_write) return null;
  const receive = (files) => {
    addFiles(visit, files);
    if (visit.place.view !== "add") go({ view: "add", collection: visit.place.collection });
  };
  return { hint: `Drop to add to ${visit.collection.name}`, receive };
}

chooser.onchange = () => {
  const { view, picture } = here();
  go({ view, picture, collection: chooser.value });
};
addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key !== "/" || !filter || event.target.matches("input")) return;
  event.preventDefault();
  filter.select();
});
addEventListener("uploaded", async () => {
  visits.clear();
  const collections = await api.collections().catch(() => null);
  if (collections && shown.collection) showHeader({ ...shown, collections });
});
listen(document.getElementById("veil"), dropTarget);
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
show();
