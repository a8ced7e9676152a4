// The server's JSON routes. The key is kept for as long as the tab is open.

const KEY = "lookalike-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** `status` is the name of a gRPC code, or UNREACHABLE. The message is made a sentence. */
export class Failure extends Error {
  constructor({ status, message }) {
    super(message[0].toUpperCase() + message.slice(1) + (/[.?]$/.test(message) ? "" : "."));
    this.status = status;
  }
}

// The last write made from this page, so that any node of a cluster shows it.
let written = null;

async function send(route, parameters, options) {
  const isUpload = route === "items" && options?.method === "POST";
  const readsItems = !isUpload && !["server", "collection", "collections"].includes(route);
  const all = Object.entries({ ...parameters, min_sequence: readsItems ? written : null });
  const given = all.filter(([, value]) => (value ?? "") !== "");
  const headers = hasKey() ? { authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const url = `v1/${route}?${new URLSearchParams(given)}`;
  const response = await fetch(url, { headers, ...options }).catch(() => {
    throw new Failure({ status: "UNREACHABLE", message: "the server cannot be reached" });
  });
  if (response.ok) return response;
  // A proxy's errors are not ours, and need not be JSON.
  const { error } = await response.json().catch(() => ({}));
  const message = `the server answered with the status ${response.status}`;
  const status = response.status === 413 ? "INVALID_ARGUMENT" : "UNKNOWN";
  // The server may have been given another store.
  if (error?.status === "FAILED_PRECONDITION") written = null;
  throw new Failure(error?.message ? error : { status, message });
}

export const json = async (route, parameters = {}, options = {}) =>
  (await send(route, parameters, options)).json();

export const thumbnail = async (collection, id) =>
  (await send("thumbnail", { collection, id })).blob();

export const keepThumbnails = (collection) =>
  json("collection", { collection, thumbnails: true }, { method: "PATCH" });

export async function collections() {
  const all = [];
  let page = {};
  do {
    page = await json("collections", { page_token: page.next_page_token });
    all.push(...page.collections);
  } while (page.next_page_token);
  return all;
}

/** Posts a file. A browser would report one that is too large, or gone, as a lost connection. */
export async function upload(route, parameters, file, { max_image_bytes }) {
  const refuse = (message) => {
    throw new Failure({ status: "INVALID_ARGUMENT", message });
  };
  if (file.size === 0) refuse("the file is empty");
  if (file.size > max_image_bytes) {
    refuse(`the file has ${file.size} bytes, and the server's limit is ${max_image_bytes}`);
  }
  const firstByte = file.slice(0, 1).arrayBuffer();
  await firstByte.catch(() => refuse("the file cannot be read"));
  const answer = await json(route, parameters, { method: "POST", body: file });
  if (answer.sequence > written) written = answer.sequence;
  return answer;
}

/** Yields each report of the search for duplicates, up to the one whose progress is 1. */
export async function* duplicates(parameters, signal) {
  const response = await send("duplicates", parameters, { method: "POST", signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, progress] = ["", 0];
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) break;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const report of lines.map((line) => JSON.parse(line))) {
      if (report.error) throw new Failure(report.error);
      progress = report.progress;
      yield report;
    }
  }
  if (progress < 1)
    throw new Failure({ status: "UNREACHABLE", message: "the connection was lost" });
}
