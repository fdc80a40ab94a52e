// The socket of this tab's own stream: queries and images go out, and events come in.

import { Socket } from "../service/socket.js";
import { locates } from "../common/words.js";

export class Link {
  id = `page-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  state = null;
  #queries = [];
  #imagesSent = 0;

  constructor(signal, onEvent) {
    this.socket = new Socket(`${this.id}/ws?tokens=true`, signal, {
      onOpen: () => {
        this.#imagesSent = 0;
        this.setQueries(this.#queries);
      },
      onClose: () => (this.state = null),
      onMessage: (event) => {
        if (event.type === "status") this.state = event.state;
        onEvent(event);
      },
    });
  }

  get wantsImage() {
    return this.socket.open && this.#queries.length > 0 && this.socket.native.bufferedAmount === 0;
  }

  /** Whether more of a frame is used than one tile holds. */
  get wantsDetail() {
    return this.#queries.some((query) => query.crop || query.alert || locates(query));
  }

  setQueries(queries) {
    this.#queries = queries;
    if (this.socket.open) this.socket.native.send(JSON.stringify({ type: "queries", queries }));
  }

  /** Sends an image, and returns the frame number that its results will carry. */
  sendImage(image) {
    this.socket.native.send(image);
    return this.#imagesSent++;
  }
}
