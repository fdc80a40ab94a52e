// Where a source's mask is kept. `edit(change)` replaces its polygons with `change(polygons)`, and `follow` takes the polled stream.

import { loadShared, storeShared } from "../common/stored.js";
import { request, withFreshStream } from "../service/api.js";

/** The mask of one of the service's streams, which the service stores. */
export class CameraMask {
  polygons = [];
  #id;

  constructor(id) {
    this.#id = id;
  }

  follow({ mask }) {
    this.polygons = mask;
  }

  async edit(change) {
    const write = ({ mask }, ifUnchanged) => request(`streams/${this.#id}`, "PUT", { mask: change(mask) }, ifUnchanged);
    this.follow(await withFreshStream(this.#id, write));
  }
}

/** The mask of this device's camera or file. The browser stores it for all tabs, and each tab's socket sends it. */
export class OwnMask {
  /** The socket of the stream, once there is one. */
  socket = null;
  #name;
  #own = []; // in case the browser forbids storage

  constructor(streamId) {
    this.#name = `mask/${streamId.replace(/^page-\d+-?/, "")}`;
  }

  get polygons() {
    return loadShared(this.#name, this.#own);
  }

  /** Sends the mask if the stream has another, as it does after an edit in another tab. */
  follow({ mask }) {
    if (JSON.stringify(mask) !== JSON.stringify(this.polygons)) this.send();
  }

  edit(change) {
    storeShared(this.#name, (this.#own = change(this.polygons)));
    this.send();
  }

  send() {
    if (this.socket?.open) this.socket.native.send(JSON.stringify({ type: "queries", mask: this.polygons }));
  }
}
