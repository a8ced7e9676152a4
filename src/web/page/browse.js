// The browse view: a collection's items in id order.

import * as api from "./api.js";
import { PAGE, pages } from "./cards.js";
import { counted, fill, h, link } from "./dom.js";
import { addressOf } from "./place.js";
import { emptyCollection, state, thumbnailOffer } from "./states.js";
import { conditions, describe, heading, summary } from "./toolbar.js";

export function browse(context) {
  const { place, collection } = context;
  if (collection.count === 0) return emptyCollection(context);
  const status = summary(describe(collection));

  async function load(page_token) {
    const parameters = { collection: collection.name, filter: place.filter, page_size: PAGE };
    const page = await api.json("items", { ...parameters, page_token });
    return { items: page.items, token: page.next_page_token };
  }

  function report(count, hasMore) {
    if (!place.filter || count === 0) return;
    const matches = `${hasMore ? "The first " : ""}${counted(count, "match", "matches")}`;
    fill(status, `${matches} in ${describe(collection)}`);
  }

  const everything = link("Show everything", addressOf("browse", place));
  const empty = () => state("search", "No matches", "No item matches the filter.", everything);
  return h(
    "div.stack",
    h("div.bar", heading("Browse", status), conditions(context)),
    thumbnailOffer(context, "items are shown by name"),
    pages(context, { load, report, empty }),
  );
}
