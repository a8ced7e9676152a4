// The add view: where files are dropped, and what became of them.

import { forgetKey } from "./api.js";
import { card, grid } from "./cards.js";
import { button, counted, fill, h, icon, link, number } from "./dom.js";
import { picker } from "./files.js";
import { addressOf, refresh } from "./place.js";
import { state, thumbnailOffer } from "./states.js";
import { summary } from "./toolbar.js";
import { Uploads, isUnused } from "./uploads.js";

const CARDS_SHOWN = 24;
const REMARKS_SHOWN = 1000;

const queues = new Map();

function queueOf({ name }) {
  if (!queues.has(name)) queues.set(name, new Uploads());
  return queues.get(name);
}

export const addFiles = (context, files) => queueOf(context.collection).push(files, context);

export function add(context) {
  const { collection, server } = context;
  if (!collection.model) {
    const text = [
      "It has no model to encode pictures. Add codes with ",
      h("code", "lookalike import --server …"),
      ".",
    ];
    return state("picture", "This collection takes only codes", text);
  }
  if (!server.may_write) {
    const change = button("Use another key", () => {
      forgetKey();
      refresh();
    });
    return state(
      "lock",
      "This key is read-only",
      "Adding pictures needs a read-write key.",
      change,
    );
  }

  const uploads = queueOf(collection);
  const receive = (files) => addFiles(context, files);
  const skip = h("input", {
    type: "checkbox",
    onchange: () => (uploads.skipCopies = skip.checked),
  });
  const offerSkipping = () => {
    skip.disabled = !collection.thumbnails && !isUnused(collection);
    skip.checked = uploads.skipCopies &&= !skip.disabled;
  };
  offerSkipping();

  const element = h(
    "div.stack",
    !isUnused(collection) &&
      thumbnailOffer(context, "pictures cannot be shown, or copies left out"),
    h(
      "div.dropzone",
      icon("upload"),
      h("h1", { tabIndex: -1 }, `Add pictures to ${collection.name}`),
      h("p", "Drop files and folders anywhere. The server does not keep the originals."),
      h(
        "div.actions",
        picker("Choose files", { multiple: true }, receive, "primary"),
        picker("Choose a folder", { webkitdirectory: true, accept: "" }, receive),
      ),
      h("label.option", skip, "Leave out copies: keep only the best file of each picture, and delete a worse one"),
    ),
    report(context, uploads),
  );
  element.addEventListener("thumbnails", offerSkipping);
  return element;
}

function report(context, uploads) {
  const [title, status, bar] = [h("h2"), summary(), h("progress", { "aria-label": "Files sent" })];
  const pause = button("Pause", () => uploads.pause());
  const resume = button("Resume", () => uploads.resume(), "primary");
  const discard = button("Discard the rest", () => uploads.discard());
  const see = link("Browse", addressOf("browse", context.place));
  const [remarks, cards, trouble] = [h("ul.remarks"), grid([]), h("p.bad", { role: "alert" })];
  const head = h(
    "div.bar",
    h("div.heading", title, status),
    h("div.actions", pause, resume, discard, see),
  );
  const element = h("section.stack.report", head, bar, trouble, remarks, cards);
  let batch;

  uploads.onchange = () => {
    const { total, left, halt, counts, added } = uploads;
    if (batch !== added) [remarks, cards].forEach((list) => fill(list));
    batch = added;
    element.hidden = total + counts.skipped === 0;
    const progress = `${number(total - left)} of ${counted(total, "file")}`;
    fill(title, left === 0 ? "Done" : halt ? `Paused after ${progress}` : `Adding: ${progress}`);
    fill(status, tally(counts));
    status.setAttribute("aria-busy", uploads.isRunning);
    fill(trouble, halt?.status && halt.message);
    Object.assign(bar, { max: total || 1, value: total - left, hidden: left === 0 });
    pause.hidden = left === 0 || Boolean(halt);
    resume.hidden = discard.hidden = left === 0 || !halt;
    see.hidden = left > 0;

    const remark = ({ path, text, failed }) =>
      h("li", h("b", path), h(failed ? "span.bad" : "span", text));
    remarks.append(...uploads.remarks.slice(remarks.children.length, REMARKS_SHOWN).map(remark));
    cards.append(
      ...added.slice(cards.children.length, CARDS_SHOWN).map((id) => card(context, { id })),
    );
  };
  uploads.onchange();
  return element;
}

function tally({ added, known, copies, failed, skipped }) {
  const parts = [
    `${number(added)} added`,
    known && `${number(known)} already here`,
    copies && `${counted(copies, "copy", "copies")} left out`,
    failed && `${number(failed)} failed`,
    skipped && `${counted(skipped, "other file")} skipped`,
  ];
  return parts.filter(Boolean).join(" · ");
}
