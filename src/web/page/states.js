// What is shown in place of results, or above them.

import * as api from "./api.js";
import { button, fill, h, icon, link } from "./dom.js";
import { addressOf, refresh } from "./place.js";

export const state = (symbol, title, text, ...actions) =>
  h("div.state", icon(symbol), h("h2", title), h("p", text), h("div.actions", ...actions));

export const notice = (text, ...actions) => h("div.notice", h("p", text), ...actions);

export function failure(error, retry = refresh) {
  const title =
    { INVALID_ARGUMENT: "That cannot be used", NOT_FOUND: "Not found", UNREACHABLE: "No answer" }[
      error.status
    ] ?? "That did not work";
  const isFinal = ["INVALID_ARGUMENT", "NOT_FOUND"].includes(error.status);
  const again = !isFinal && button("Try again", retry);
  const element = state("warning", title, error.message, again);
  element.classList.add("failure");
  element.setAttribute("role", "alert");
  return element;
}

export function emptyCollection({ place, collection, server }) {
  const mayAdd = collection.model && server.may_write;
  const command = collection.model ? "lookalike add --server …" : "lookalike import --server …";
  return state(
    "picture",
    "This collection is empty",
    [mayAdd ? "Add some pictures here, or with " : "Fill it with ", h("code", command), "."],
    mayAdd && link("Add pictures", addressOf("add", place), "primary"),
  );
}

/** Nothing, unless the collection could keep thumbnails and does not. */
export function thumbnailOffer({ collection, server }, consequence) {
  if (collection.thumbnails || !collection.model) return null;
  const text = `This collection keeps no thumbnails, so ${consequence}.`;
  const element = notice(text, server.may_write && button("Keep thumbnails", turnOn));
  element.setAttribute("role", "status");
  return element;

  async function turnOn() {
    try {
      Object.assign(collection, await api.keepThumbnails(collection.name));
      fill(element, h("p", "Thumbnails are on. Pictures already here get one when added again."));
      element.dispatchEvent(new Event("thumbnails", { bubbles: true }));
    } catch (error) {
      fill(element.firstChild, error.message);
    }
  }
}

export function keyForm() {
  const wasWrong = api.hasKey();
  const input = h("input", {
    id: "key",
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A key is printable ASCII, with no spaces",
    placeholder: "Key",
    autocomplete: "off",
    "aria-label": "Key",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    api.setKey(input.value.trim());
    refresh();
  };
  const element = state(
    "lock",
    "This server needs a key",
    "A read-only key is enough to search. It is kept until you close this tab.",
    h("form.actions", { onsubmit }, input, h("button.button.primary", "Unlock")),
  );
  if (wasWrong)
    element.append(h("p.bad", { role: "alert" }, "That key is not one of the server's."));
  return element;
}
