// The duplicates view. The search compares every pair, so a link alone never starts it.

import * as api from "./api.js";
import { card, grid, shortName } from "./cards.js";
import { button, counted, fill, h, measures, number } from "./dom.js";
import { address } from "./place.js";
import { emptyCollection, failure, state, thumbnailOffer } from "./states.js";
import { conditions, describe, heading, summary } from "./toolbar.js";

const GROUPS_AT_A_TIME = 24;
const ITEMS_AT_A_TIME = 12;

const KINDS = {
  copy: ["Copies", "The same picture, only resized, recompressed or converted. The best is first."],
  edit: ["Edits", "Part or all of one picture is in the other, but they differ."],
  similar: ["Similar", "The codes are near, but these may well be different pictures."],
};

export function duplicates(context) {
  const { collection } = context;
  if (collection.count === 0) return emptyCollection(context);
  const status = summary(describe(collection));
  const body = h(
    "div.stack",
    state(
      "copies",
      "Find copies, edits and near matches",
      "Every item is compared with every other. Nothing is deleted or changed.",
    ),
  );
  let running;

  async function submit(place) {
    history.replaceState(history.state, "", address(place));
    running?.abort();
    const controller = (running = new AbortController());
    const stop = () => controller.abort();
    addEventListener("hashchange", stop, { signal: controller.signal });

    const bar = h("progress", { value: 0, "aria-label": "Pairs compared" });
    const top = h("div.progress", bar, button("Stop", stop));
    const shelves = new Map(
      Object.keys(KINDS).map((kind) => [kind, shelf({ place, collection }, kind)]),
    );
    const all = [...shelves.values()];
    fill(body, top, ...all.map(({ element }) => element));
    fill(status, "Comparing…");
    try {
      const parameters = {
        collection: collection.name,
        filter: place.filter,
        max_distance: place.radius,
      };
      for await (const { groups, progress } of api.duplicates(parameters, controller.signal)) {
        groups.forEach((group) => shelves.get(group.kind).add(group));
        bar.value = progress;
      }
      const found = all.reduce((sum, { count }) => sum + count(), 0);
      fill(status, `${counted(found, "group")} in ${counted(collection.count, "item")}`);
      if (found === 0) fill(body, state("check", "No duplicates", "A wider radius may find some."));
    } catch (error) {
      if (running !== controller) return;
      fill(status, `Stopped at ${Math.floor(bar.value * 100)}%`);
      if (!controller.signal.aborted) body.prepend(failure(error, () => submit(place)));
    }
    top.remove();
    stop();
  }

  return h(
    "div.stack",
    h(
      "div.bar",
      heading("Duplicates", status),
      conditions(context, { radius: "Auto", submit, label: "Find duplicates" }),
    ),
    thumbnailOffer(context, "copies and edits cannot be told from similar pictures"),
    body,
  );
}

/** The groups of one kind. There may be very many, so they are drawn only when asked for. */
function shelf(context, kind) {
  const [title, meaning] = KINDS[kind];
  const [groups, list, tally] = [[], h("div.groups"), h("span.tally")];
  let room = GROUPS_AT_A_TIME;
  const more = button("Show more groups", () => {
    const first = list.children.length;
    room += GROUPS_AT_A_TIME;
    draw();
    list.children[first].querySelector("a").focus({ preventScroll: true });
  });
  const head = h("div.heading", h("h2", title, tally), h("p.summary", meaning));
  const element = h(
    `section.stack.${kind}`,
    { hidden: true, "aria-label": title },
    head,
    list,
    h("div.more", more),
  );

  function draw() {
    for (const group of groups.slice(list.children.length, room)) {
      Object.assign(group, drawn(context, group.items));
      list.append(group.element);
    }
    more.parentNode.hidden = groups.length <= room;
    element.hidden = false;
    fill(tally, number(groups.length));
  }

  function add({ ids, distances, scores, sources, continued }) {
    const items = ids.map((id, index) => ({
      id,
      source: sources[index],
      distance: index && kind === "similar" ? distances[index] : undefined,
      score: index && kind === "edit" ? scores[index] : undefined,
    }));
    if (continued) {
      groups.at(-1).items.push(...items.slice(1));
      groups.at(-1).update?.();
    } else {
      groups.push({ items });
      draw();
    }
  }
  return { element, add, count: () => groups.length };
}

function drawn(context, items) {
  const cards = grid([]);
  let room = ITEMS_AT_A_TIME;
  const more = button("", () => {
    const first = cards.children.length;
    room += 4 * ITEMS_AT_A_TIME;
    update();
    cards.children[first].focus({ preventScroll: true });
  });

  function update() {
    // Copies often share a name, so it is their folders that tell them apart.
    const folder = (id) => id.slice(0, id.lastIndexOf(shortName(id)));
    const captions = ({ id, source }) => [
      folder(id) && h("span.caption.folder", h("bdi", folder(id))),
      source && h("span.caption", measures(source)),
    ];
    const fresh = items.slice(cards.children.length, room);
    cards.append(...fresh.map((item) => card(context, item, ...captions(item))));
    more.hidden = items.length <= room;
    fill(more, `${number(items.length - room)} more`);
  }
  update();
  return { element: h("div.group", cards, more), update };
}
