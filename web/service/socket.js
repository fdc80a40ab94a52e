// A stream's WebSocket, which reconnects by itself until the signal aborts.

import { sleep } from "../common/waiting.js";
import { signIn } from "./session.js";

const RECONNECT_MS = 1000;
const CONNECT_MS = 8000;

export class Socket {
  native = null;
  #lastMessageAt = 0;
  #abandon;

  constructor(path, signal, { mayConnect = () => true, ...handlers }) {
    signal.addEventListener("abort", () => this.reconnect());
    this.#keepOpen(new URL(`v1/streams/${path}`, location.href.replace(/^http/, "ws")), signal, mayConnect, handlers);
  }

  get open() {
    return this.native?.readyState === WebSocket.OPEN;
  }

  get silentMs() {
    return this.open ? Date.now() - this.#lastMessageAt : 0;
  }

  /** Gives up the present connection. It does not wait for the closing handshake, which a dead link never answers. */
  reconnect() {
    this.#abandon?.();
  }

  async #keepOpen(url, signal, mayConnect, { onMessage, onOpen, onClose }) {
    while (!signal.aborted) {
      await signIn();
      if ((await mayConnect()) && !signal.aborted) {
        await this.#connect(url, onOpen, onMessage);
        if (!signal.aborted) onClose?.();
      }
      await sleep(RECONNECT_MS);
    }
  }

  /** Resolves when the connection has closed. */
  async #connect(url, onOpen, onMessage) {
    const native = (this.native = new WebSocket(url));
    const deadline = setTimeout(() => this.reconnect(), CONNECT_MS);
    native.onopen = () => {
      clearTimeout(deadline);
      this.#lastMessageAt = Date.now();
      onOpen?.();
    };
    native.onmessage = ({ data }) => {
      this.#lastMessageAt = Date.now();
      onMessage(typeof data === "string" ? JSON.parse(data) : data);
    };
    await new Promise((resolve) => (this.#abandon = native.onclose = resolve));
    clearTimeout(deadline);
    native.onopen = native.onmessage = null;
    native.close();
  }
}
