// All streams side by side.

import { cameras, request } from "../service/api.js";
import { CameraForm } from "./form.js";
import { element } from "../common/dom.js";
import { Tile } from "./tile.js";
import { every } from "../common/waiting.js";

const REFRESH_MS = 500;

export class Wall {
  #form = new CameraForm();
  #tiles = new Map();
  #streams = [];

  open(signal) {
    signal.addEventListener("abort", () => this.#show([]));
    every(REFRESH_MS, signal, async () => {
      const streams = await cameras().catch(() => null);
      if (signal.aborted) return;
      this.#show(streams ?? this.#streams.map((stream) => ({ ...stream, state: "connecting", reason: null })));
      element("no-cameras").hidden = streams?.length !== 0;
      this.#form.follow(streams ?? []);
    });
  }

  #show(streams) {
    this.#streams = streams;
    for (const [id, tile] of this.#tiles) {
      if (streams.some((stream) => stream.id === id)) continue;
      tile.remove();
      this.#tiles.delete(id);
    }
    for (const stream of streams) (this.#tiles.get(stream.id) ?? this.#add(stream.id)).show(stream);
  }

  #add(id) {
    const onEdit = () => this.#form.open(this.#streams.find((stream) => stream.id === id));
    const onRemove = async () => {
      if (!confirm(`Remove ${id} and its questions? Its alerts are kept.`)) return;
      element("wall-error").textContent = await request(`streams/${id}`, "DELETE").catch((error) => error.message);
      element("add-camera").focus();
    };
    const tile = new Tile(id, { onEdit, onRemove });
    element("tiles").append(tile.element);
    return this.#tiles.set(id, tile).get(id);
  }
}
