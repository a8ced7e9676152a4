// The queue of files on their way into one collection. It outlives the view that shows it.

import * as api from "./api.js";
import { isWanted } from "./files.js";

/** A browser has six connections to a server, and the rest of the page needs some. */
const AT_ONCE = 4;
const BUSY_WAITS = [250, 1000, 4000];
const FAULTS_OF_ONE_FILE = ["INVALID_ARGUMENT", "INTERNAL"];

export class Uploads {
  /** Called after every change. */
  onchange = () => {};
  /** Why the files that are left wait: the user's wish, or an error that they would all get. */
  halt = null;
  skipCopies = false;
  #waiting = [];
  #next = 0;
  #active = 0;

  constructor() {
    this.#reset();
    addEventListener("beforeunload", (event) => this.isRunning && event.preventDefault());
  }

  #reset() {
    [this.#waiting, this.#next] = [[], 0];
    this.counts = { added: 0, known: 0, copies: 0, failed: 0, skipped: 0 };
    /** `{ path, text, failed }` for each file that needs a word. */
    this.remarks = [];
    this.added = [];
  }

  get total() {
    return this.#waiting.length;
  }

  get left() {
    return this.total - this.#next + this.#active;
  }

  get isRunning() {
    return this.#active > 0;
  }

  push(files, { collection, server }) {
    if (this.left === 0) this.#reset();
    Object.assign(this, { collection, server });
    const wanted = files.filter(isWanted);
    this.counts.skipped += files.length - wanted.length;
    this.#waiting = this.#waiting.concat(wanted);
    this.resume();
  }

  pause() {
    this.halt = { message: "Paused" };
    this.onchange();
  }

  resume() {
    this.halt = null;
    this.#start();
  }

  discard() {
    this.#waiting.length = this.#next;
    this.resume();
  }

  #start() {
    // Two copies that arrived together would each miss the other.
    const most = this.skipCopies ? 1 : AT_ONCE;
    while (!this.halt && this.#active < most && this.#next < this.total) {
      this.#active += 1;
      this.#send(this.#waiting[this.#next++]).finally(() => {
        this.#active -= 1;
        this.#start();
        if (!this.isRunning) dispatchEvent(new Event("uploaded"));
      });
    }
    this.onchange();
  }

  async #send(entry) {
    try {
      this.#record(entry, await this.#upload(entry));
    } catch (error) {
      if (FAULTS_OF_ONE_FILE.includes(error.status)) {
        this.counts.failed += 1;
        this.remarks.push({ path: entry.path, text: error.message, failed: true });
      } else {
        this.#waiting[--this.#next] = entry;
        this.halt = error;
      }
    }
  }

  async #upload({ file, path }) {
    if (isUnused(this.collection)) {
      Object.assign(this.collection, await api.keepThumbnails(this.collection.name));
    }
    const parameters = {
      collection: this.collection.name,
      name: path,
      attributes: JSON.stringify({ bytes: file.size }),
      skip_copies: this.skipCopies,
    };
    for (let tries = 0; ; tries += 1) {
      try {
        return await api.upload("items", parameters, file, this.server);
      } catch (error) {
        if (error.status !== "UNAVAILABLE" || tries === BUSY_WAITS.length) throw error;
        await new Promise((resolve) => setTimeout(resolve, BUSY_WAITS[tries]));
      }
    }
  }

  #record({ path }, { id, stored, replaced, copy_of, replaced_copies = [], flat }) {
    this.counts[!stored ? "copies" : replaced ? "known" : "added"] += 1;
    if (stored && !replaced) this.added.push(id);
    if (!stored) this.remarks.push({ path, text: `Left out: a copy of ${copy_of}.` });
    for (const worse of replaced_copies) {
      this.remarks.push({ path, text: `Replaces the worse copy ${worse}.` });
    }
    if (flat) this.remarks.push({ path, text: "Blank, so it matches every other blank picture." });
  }
}

/** The server makes `default` unasked, so while that is empty nobody has chosen its settings. */
export const isUnused = ({ name, count, thumbnails }) =>
  name === "default" && count === 0 && !thumbnails;
