// A stream's WebSocket, which reconnects by itself until the signal ends it.

import { signIn } from "./session.js";
import { sleep } from "../common/waiting.js";

const RECONNECT_MS = 1000;

export class Socket {
  native = null;

  constructor(path, signal, { onMessage, onOpen, onClose, mayConnect = () => true }) {
    signal.addEventListener("abort", () => this.native?.close());
    this.#keepOpen(new URL(`v1/streams/${path}`, location.href.replace(/^http/, "ws")), signal, mayConnect, {
      onopen: () => onOpen?.(),
      onclose: () => signal.aborted || onClose?.(),
      onmessage: ({ data }) => signal.aborted || onMessage(typeof data === "string" ? JSON.parse(data) : data),
    });
  }

  get open() {
    return this.native?.readyState === WebSocket.OPEN;
  }

  async #keepOpen(url, signal, mayConnect, handlers) {
    while (!signal.aborted) {
      await signIn();
      if ((await mayConnect()) && !signal.aborted) {
        this.native = Object.assign(new WebSocket(url), handlers);
        await new Promise((resolve) => this.native.addEventListener("close", resolve));
      }
      await sleep(RECONNECT_MS);
    }
  }
}
