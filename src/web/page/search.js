// The search view: an invitation, or a query with its hits.

import * as api from "./api.js";
import { PAGE, attributeList, card, grid, pages, paint, shortName, thumbnail } from "./cards.js";
import { counted, fill, h, icon, link, size } from "./dom.js";
import { isWanted, picker } from "./files.js";
import { address, addressOf, pictureAt, searchWith } from "./place.js";
import { emptyCollection, failure, notice, state, thumbnailOffer } from "./states.js";
import { conditions, describe, heading, summary } from "./toolbar.js";

const SAMPLES = 12;

export const searchWithFirst = (files) => searchWith((files.find(isWanted) ?? files[0]).file);

export function search(context) {
  const { place, collection } = context;
  if (collection.count === 0) return emptyCollection(context);
  const file = pictureAt(place);
  return place.id || file ? results(context, file) : invitation(context);
}

function invitation(context) {
  const { place, collection } = context;
  const samples = h("div");
  api.json("items", { collection: collection.name, page_size: SAMPLES }).then(
    ({ items }) => fill(samples, grid(items.map(({ id }) => card(context, { id })))),
    (error) => fill(samples, failure(error)),
  );
  const ways = collection.model
    ? [
        h("p", "Drop a picture anywhere, paste one, or pick a file."),
        picker("Choose a picture", {}, searchWithFirst, "primary"),
      ]
    : [h("p", "This collection holds codes and has no model, so a search starts from an item.")];
  return h(
    "div.stack",
    place.picture && notice("The page no longer has the picture of this search. Choose it again."),
    h("div.dropzone", icon("search"), h("h1", { tabIndex: -1 }, "Find what looks alike"), ways),
    h(
      "div.bar",
      h("div.heading", h("h2", "Start from an item"), summary(describe(collection))),
      link("Browse all", addressOf("browse", place)),
    ),
    samples,
  );
}

function results(context, file) {
  const { place, collection, server } = context;
  const [status, warnings] = [summary("Searching…"), h("div.stack")];
  let timing;

  async function load(page_token) {
    const { filter, radius, id } = place;
    const parameters = {
      collection: collection.name,
      k: PAGE,
      filter,
      max_distance: radius,
      page_token,
    };
    const answer = await (file
      ? api.upload("search", parameters, file, server)
      : api.json("search", { ...parameters, id }));
    timing ??= answer.milliseconds;
    if (answer.flat) {
      fill(warnings, notice("This picture is blank, so it matches every other blank picture."));
    }
    return { items: answer.hits, token: answer.next_page_token };
  }

  function report(count, hasMore) {
    if (timing === undefined) return fill(status);
    const hits = hasMore ? `The nearest ${count}` : counted(count, "hit");
    const time = timing < 10 ? timing.toFixed(1) : Math.round(timing);
    fill(status, `${hits} in ${counted(collection.count, "item")} · ${time} ms`);
  }

  function empty() {
    if (!place.filter && !place.radius) return state("search", "No hits", "This is the only item.");
    const within = place.radius && `is within ${counted(Number(place.radius), "bit")}`;
    const wanted = [place.filter && "matches the filter", within].filter(Boolean).join(" and ");
    const everything = link("Search everything", address({ ...place, filter: "", radius: "" }));
    return state("search", "No hits", `No item ${wanted}.`, everything);
  }

  return h(
    "div.results",
    query(context, file),
    h(
      "section.stack",
      h("div.bar", heading("Lookalikes", status), conditions(context, { radius: "Any" })),
      thumbnailOffer(context, "hits are shown by name"),
      warnings,
      pages(context, { load, report, empty }),
    ),
  );
}

function query({ place, collection }, file) {
  const frame = file ? h("div.frame.waiting") : thumbnail(collection, place.id);
  const details = h(
    "div.details",
    h("span.label", "Query"),
    h("span.name", file?.name ?? shortName(place.id)),
  );
  if (file) {
    paint(frame, file, "No preview");
    details.append(h("span.caption", size(file.size ?? 0)));
  } else {
    if (shortName(place.id) !== place.id) details.append(h("span.caption", place.id));
    // If the item is missing, the search beside it says so.
    api.json("item", { collection: collection.name, id: place.id }).then(
      ({ attributes }) => details.append(attributeList(attributes) || ""),
      () => {},
    );
  }
  const another = collection.model && picker("Choose another picture", {}, searchWithFirst);
  const matches = address({ ...place, view: "match", radius: "" });
  const verify = file && collection.thumbnails && link("Find copies and edits", matches);
  return h("aside.query", { "aria-label": "Query" }, frame, details, another, verify);
}
