// Where the user is, kept in the address so that links, reloading and the back button work.

const FIELDS = ["collection", "id", "picture", "filter", "radius"];
const PICTURES_KEPT = 20;

/** A file cannot go in an address, so a token stands for it until the page is closed. */
const pictures = new Map();

export function here() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const given = new URLSearchParams(query);
  const fields = FIELDS.map((name) => [name, given.get(name) ?? ""]);
  return { view: view || "search", ...Object.fromEntries(fields) };
}

export function address(place) {
  const given = FIELDS.filter((name) => place[name]).map((name) => [name, place[name]]);
  return `#/${place.view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

/** Another view of the same collection. */
export const addressOf = (view, { collection }) => address({ view, collection });

/** Going to the same place shows it afresh. */
export function go(place) {
  if (address(place) === location.hash) return refresh();
  location.hash = address(place);
}

export function refresh() {
  history.replaceState(null, "");
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** The same conditions, for another query. A radius for duplicates would hide most hits. */
export const searching = ({ view, collection, filter, radius }, query) => ({
  view: "search",
  collection,
  filter,
  radius: view === "search" ? radius : "",
  ...query,
});

/** In the match view, it is that view which takes the picture. */
export function searchWith(file) {
  const picture = token();
  pictures.set(picture, file);
  if (pictures.size > PICTURES_KEPT) pictures.delete(pictures.keys().next().value);
  const place = here();
  go(searching(place, { picture, view: place.view === "match" ? "match" : "search" }));
}

export const pictureAt = (place) => pictures.get(place.picture);

export const token = () => Math.random().toString(36).slice(2, 10);
