// Files from the user: picked, pasted or dropped. Each comes as `{ file, path, inFolder }`.

import { button, h } from "./dom.js";

/** Browsers know the type of most pictures, but not of these. */
const UNTYPED = [
  "heic",
  "heif",
  "hif",
  "avif",
  "tif",
  "tiff",
  "mpo",
  "pnm",
  "pbm",
  "pgm",
  "ppm",
  "pam",
];

/** Hidden entries, and the thumbnails, recycle bins and snapshots of file servers and systems. */
const SKIPPED = [
  /^\./,
  /^@(eadir|tmp|sharesnap|recycle|recently-snapshot|__thumb)$/i,
  /^(#recycle|[#~]snapshot|\$recycle\.bin|recycler|system volume information)$/i,
  /^(__macosx|network trash folder|lost\+found)$/i,
];
const isSkipped = (name) => SKIPPED.some((pattern) => pattern.test(name));

/** As with `lookalike add`, a file is left out only if it was not chosen by itself. */
export function isWanted({ file, path, inFolder }) {
  const isHidden = path.split("/").slice(1).some(isSkipped);
  const isPicture =
    file.type.startsWith("image/") || UNTYPED.includes(path.split(".").pop().toLowerCase());
  return !inFolder || (isPicture && !isHidden);
}

const chosen = (file) => ({
  file,
  path: file.webkitRelativePath || file.name,
  inFolder: Boolean(file.webkitRelativePath),
});

/** A button that opens the system's dialogue. `options` are those of a file input. */
export function picker(text, options, receive, kind) {
  const accept = ["image/*", ...UNTYPED.map((ending) => `.${ending}`)].join();
  const input = h("input", { type: "file", accept, hidden: true, ...options });
  input.onchange = () => {
    const files = [...input.files].map(chosen);
    input.value = "";
    if (files.length) receive(files);
  };
  return h(
    "span",
    button(text, () => input.click(), kind),
    input,
  );
}

async function walk(entry, inFolder) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1), inFolder }];
  }
  const [reader, found] = [entry.createReader(), []];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return found.flat();
    const visible = batch.filter(({ name }) => !isSkipped(name));
    found.push(...(await Promise.all(visible.map((child) => walkOrReport(child, true)))));
  }
}

/** What cannot be read goes on as a file that says so when it is opened. */
function walkOrReport(entry, inFolder) {
  const slice = () => ({ arrayBuffer: () => Promise.reject() });
  const file = { name: entry.name, type: "", slice };
  return walk(entry, inFolder).catch(() => [{ file, path: entry.fullPath.slice(1) }]);
}

async function transferred(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? walkOrReport(entry, false) : [chosen(item.getAsFile())];
  });
  return (await Promise.all(found)).flat();
}

/** Takes drops and pastes anywhere on the page. `target()` is `{ hint, receive }`, or nothing. */
export function listen(veil, target) {
  const hasFiles = (transfer) => transfer.types.includes("Files");
  const take = async (event, transfer) => {
    veil.hidden = true;
    if (!hasFiles(transfer)) return;
    event.preventDefault();
    const [taker, files] = [target(), await transferred(transfer)];
    if (files.length) taker?.receive(files);
  };
  const hover = (event) => {
    if (!hasFiles(event.dataTransfer)) return;
    event.preventDefault();
    event.dataTransfer.dropEffect = target() ? "copy" : "none";
    veil.textContent = target()?.hint ?? "";
    veil.hidden = !target();
  };
  addEventListener("dragenter", hover);
  addEventListener("dragover", hover);
  veil.addEventListener("dragleave", () => (veil.hidden = true));
  addEventListener("drop", (event) => take(event, event.dataTransfer));
  addEventListener("paste", (event) => take(event, event.clipboardData));
}
