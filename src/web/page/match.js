// The match view: has this picture been seen? Each match shows the part that the two pictures share.

import * as api from "./api.js";
import { attributeList, paint, shortName } from "./cards.js";
import { counted, fill, h, icon, link, measures } from "./dom.js";
import { picker } from "./files.js";
import { address, pictureAt, searching } from "./place.js";
import { searchWithFirst } from "./search.js";
import { emptyCollection, failure, notice, state, thumbnailOffer } from "./states.js";
import { conditions, heading, summary } from "./toolbar.js";

const MOST_MATCHES = 100;

export function match(context) {
  const { place, collection } = context;
  if (collection.count === 0) return emptyCollection(context);
  if (!collection.model) {
    return state("picture", "This collection takes only codes", "Matching compares pictures.");
  }
  const file = pictureAt(place);
  return h(
    "div.stack",
    thumbnailOffer(context, "matches cannot be verified"),
    file ? results(context, file) : invitation(context),
  );
}

const invitation = ({ place }) =>
  h(
    "div.stack",
    place.picture && notice("The page no longer has the picture of this search. Choose it again."),
    h(
      "div.dropzone",
      icon("copies"),
      h("h1", { tabIndex: -1 }, "Has this picture been seen?"),
      h("p", "Drop, paste or pick a picture to find its copies and edits, verified by their pixels."),
      picker("Choose a picture", {}, searchWithFirst, "primary"),
    ),
  );

function results(context, file) {
  const { place, collection, server } = context;
  const status = summary("Matching…");
  const body = h("div.stack", { "aria-busy": true }, h("div.more", icon("spinner")));
  const parameters = { collection: collection.name, filter: place.filter, k: MOST_MATCHES };

  function show({ matches, unverified_ids: unverified, flat, source, milliseconds }) {
    const found = counted(matches.length, "match", "matches");
    fill(status, `${found} in ${counted(collection.count, "item")} · ${Math.round(milliseconds)} ms`);
    const unseen = `No item${place.filter && " that matches the filter"} is a copy or an edit of ${file.name}.`;
    const lookalikes = link("Show what looks alike", address({ ...place, view: "search" }));
    fill(
      body,
      flat && notice("This picture is blank, so it matches every other blank picture."),
      unverified.length > 0 &&
        notice(`${counted(unverified.length, "item")} with a near code cannot be verified without a thumbnail.`),
      matches.length === 0
        ? state("check", "Not seen", unseen, lookalikes)
        : h("div.pairs", matches.map((found) => pair(context, file, source, found))),
    );
  }

  api
    .upload("match", parameters, file, server)
    .then(show, (error) => [fill(status), fill(body, failure(error))])
    .finally(() => body.removeAttribute("aria-busy"));
  const another = picker("Choose another picture", {}, searchWithFirst);
  return h(
    "div.stack",
    h("div.bar", heading("Matches", status), h("div.tools", another, conditions(context))),
    body,
  );
}

function pair({ place, collection }, file, source, found) {
  const { id, kind, score, mirrored, attributes } = found;
  const facts = kind === "copy" ? ["The same picture"] : [`Score ${score.toFixed(2)}`];
  if (mirrored) facts.push("mirrored");
  const yours = whole(file, found.query_region, "No preview");
  const stored = whole(api.thumbnail(collection.name, id), found.item_region, "No thumbnail");
  const href = address(searching(place, { id }));
  return h(
    `article.pair.${kind}`,
    { "aria-label": shortName(id) },
    h("p.verdict", h("span.tally", kind === "copy" ? "Copy" : "Edit"), facts.join(" · ")),
    h("div.side", yours, h("span.name", `Yours: ${file.name}`), h("span.caption", measures(source))),
    h(
      "a.side",
      { href, title: id },
      stored,
      h("span.name", shortName(id)),
      h("span.caption", measures(found.source)),
      attributeList(attributes, 4),
    ),
  );
}

/** A picture that is not cropped, so that a region's fractions apply to its box. */
function whole(file, region, absent) {
  const picture = h("div.whole");
  paint(picture, file, absent).then(() => {
    const image = picture.querySelector("img");
    if (!image) return;
    picture.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
    if (!region) return;
    const shared = h("div.shared", { role: "img", "aria-label": "The shared part" });
    const { top, right, bottom, left } = region;
    shared.style.inset = [top, 1 - right, 1 - bottom, left].map((at) => `${100 * at}%`).join(" ");
    picture.append(shared);
  });
  return h("div.frame", picture);
}
