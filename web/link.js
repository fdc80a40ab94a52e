// This tab's stream, over a WebSocket that reconnects by itself.

import { signIn } from "./key.js";

const RECONNECT_MS = 1000;

export class Link {
  path = `v1/streams/page-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  socket = null;
  state = null;
  #onEvent;
  #queries = [];
  #pictures = 0;

  constructor(onEvent) {
    this.#onEvent = onEvent;
  }

  async connect() {
    await signIn();
    this.#pictures = 0;
    this.state = null;
    this.socket = new WebSocket(new URL(`${this.path}/ws?tokens=true`, location.href.replace(/^http/, "ws")));
    this.socket.addEventListener("open", () => this.setQueries(this.#queries));
    this.socket.addEventListener("close", () => setTimeout(() => this.connect(), RECONNECT_MS));
    this.socket.addEventListener("message", ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "status") this.state = event.state;
      this.#onEvent(event);
    });
  }

  get open() {
    return this.socket?.readyState === WebSocket.OPEN;
  }

  get wantsPicture() {
    return this.open && this.#queries.length > 0 && this.socket.bufferedAmount === 0;
  }

  /** Whether a model sees more of a frame than one tile holds. */
  get wantsDetail() {
    return this.#queries.some(({ kind, crop }) => crop || kind === "detect" || kind === "point");
  }

  setQueries(queries) {
    this.#queries = queries;
    if (this.open) this.socket.send(JSON.stringify({ type: "queries", queries }));
  }

  /** Returns the frame number that its results will carry. */
  sendPicture(picture) {
    this.socket.send(picture);
    return this.#pictures++;
  }
}
