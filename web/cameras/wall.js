// The cameras view: all streams side by side.

import { element, setText } from "../common/dom.js";
import { every } from "../common/waiting.js";
import { nameOf } from "../common/words.js";
import { cameras, request } from "../service/api.js";
import { showFailure } from "../service/errors.js";
import { followLeftovers } from "../teaching/leftovers.js";
import { CameraForm } from "./form.js";
import { Tile } from "./tile.js";

const REFRESH_MS = 500;
const RECENT_MS = 4000; // how long a reply counts as current

export class Wall {
  #form = new CameraForm();
  #tiles = new Map();
  #streams = [];
  #repliedAt = -Infinity;
  #health;

  constructor(health) {
    this.#health = health;
  }

  open(signal) {
    signal.addEventListener("abort", () => {
      [this.#streams, this.#repliedAt] = [[], -Infinity];
      this.#draw();
    });
    setText(element("wall-error"), "");
    every(REFRESH_MS, signal, () => this.#load(signal));
    every(REFRESH_MS, signal, () => this.#draw()); // keeps the ages up to date even while a request hangs
    followLeftovers(signal);
  }

  /** Opens the form for "new" or "edit/ID", or closes it. */
  showForm(target) {
    this.#form.open(target);
    if (this.#streams.length) this.#form.follow(this.#streams);
  }

  async #load(signal) {
    const saves = this.#form.saves;
    const streams = await cameras().catch(() => null);
    if (signal.aborted) return;
    [this.#streams, this.#repliedAt] = streams ? [streams, Date.now()] : [this.#streams, -Infinity];
    element("no-cameras").hidden = streams?.length !== 0;
    if (streams && saves === this.#form.saves) this.#form.follow(streams);
    this.#draw();
  }

  #draw() {
    for (const [id, tile] of this.#tiles) {
      if (this.#streams.some((stream) => stream.id === id)) continue;
      tile.remove();
      this.#tiles.delete(id);
    }
    const isRecent = Date.now() - this.#repliedAt < RECENT_MS;
    for (const stream of this.#streams) (this.#tiles.get(stream.id) ?? this.#add(stream.id)).show(stream, isRecent, this.#health.models);
  }

  #add(id) {
    const tile = new Tile(id, () => this.#remove(this.#streams.find((stream) => stream.id === id)));
    element("tiles").append(tile.element);
    return this.#tiles.set(id, tile).get(id);
  }

  async #remove(stream) {
    const comesBack = stream.origin === "settings" ? " It is in the settings file, so it comes back when the service restarts." : "";
    if (!confirm(`Remove ${nameOf(stream)} with its questions and their examples${stream.remember ? ", and what it has remembered" : ""}? Its alerts are kept.${comesBack}`)) return;
    element("add-camera").focus();
    const error = await request(`streams/${stream.id}`, "DELETE").catch((failure) => failure);
    showFailure(element("wall-error"), error?.status === 404 ? null : error, `${nameOf(stream)} may not have been removed.`);
  }
}
