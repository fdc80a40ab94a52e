// This tab's stream, over a WebSocket that reconnects by itself.

const RECONNECT_MS = 1000;
const FRAMES_PER_ANSWER = 8; // the frame that the model takes is then a sixteenth of an answer old, on average
const LONGEST_INTERVAL_MS = 500;
const REMEMBERED_FRAMES = 1024;

export class Link {
  #url;
  #onEvent;
  #socket;
  #queries = [];
  #takenAt = new Map(); // by frame number, on this page's clock
  #frames = 0;
  #intervalMs = LONGEST_INTERVAL_MS;
  #lastTakenAt = -Infinity;
  #encoding = false;

  /** `onEvent(event, ageMs)`: a result comes with the time since its picture was taken. */
  constructor(onEvent) {
    const id = `page-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
    this.#url = new URL(`v1/streams/${id}/ws?tokens=true`, location.href.replace(/^http/, "ws"));
    this.#onEvent = onEvent;
    this.#connect();
  }

  #connect() {
    this.#frames = 0;
    this.#takenAt.clear();
    this.#socket = new WebSocket(this.#url);
    this.#socket.addEventListener("open", () => this.setQueries(this.#queries));
    this.#socket.addEventListener("close", () => setTimeout(() => this.#connect(), RECONNECT_MS));
    this.#socket.addEventListener("message", ({ data }) => this.#hear(JSON.parse(data)));
  }

  #hear(event) {
    if (event.type === "result") {
      const { total, queue } = event.latency_ms;
      this.#intervalMs = Math.min((total - queue) / FRAMES_PER_ANSWER, LONGEST_INTERVAL_MS);
    }
    this.#onEvent(event, performance.now() - this.#takenAt.get(event.frame));
  }

  get #open() {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  setQueries(queries) {
    this.#queries = queries;
    if (this.#open) this.#socket.send(JSON.stringify({ type: "queries", queries }));
  }

  /** Takes and sends a picture if one is of use now. Behind a full socket it would only grow old. */
  async offerFrame(takePicture) {
    const now = performance.now();
    const busy = this.#encoding || this.#socket.bufferedAmount > 0;
    if (!this.#open || busy || !this.#queries.length || now - this.#lastTakenAt < this.#intervalMs) return;
    this.#lastTakenAt = now;
    this.#encoding = true;
    const picture = await takePicture().finally(() => (this.#encoding = false));
    if (!picture || !this.#open) return;
    this.#takenAt.delete(this.#frames - REMEMBERED_FRAMES);
    this.#takenAt.set(this.#frames++, now);
    this.#socket.send(picture);
  }
}
