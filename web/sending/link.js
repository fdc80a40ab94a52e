// The socket of this tab's own stream: queries and images go out, and events come in.

import { locates } from "../common/words.js";
import { Socket } from "../service/socket.js";

export class Link {
  /** The stream's state, or null while the socket is closed. */
  state = null;
  #questions;
  #imagesSent = 0;

  constructor(id, questions, mask, signal, { onEvent, onClose }) {
    [this.id, this.#questions] = [id, questions];
    this.socket = new Socket(`${id}/ws?tokens=true&tracks=true`, signal, {
      onOpen: () => {
        this.#imagesSent = 0;
        // All queries go in one message, so that every alert that was open before a restart continues.
        this.socket.native.send(JSON.stringify({ type: "queries", queries: questions.beginConnection(), mask: mask.polygons }));
        mask.send(); // again, in case a query makes the service refuse that message
      },
      onClose: () => {
        this.state = null;
        onClose();
      },
      onMessage: (event) => {
        if (event.type === "status") this.state = event.state;
        onEvent(event);
      },
    });
    mask.socket = this.socket;
  }

  get hasQueries() {
    return this.#questions.acceptedQueries.length > 0;
  }

  get wantsImage() {
    return this.socket.open && this.hasQueries && this.socket.native.bufferedAmount === 0;
  }

  /** Whether some query needs a higher resolution than the default model's tile. */
  get wantsDetail() {
    return this.#questions.acceptedQueries.some((query) => query.crop || query.alert || query.model || locates(query));
  }

  /** Whether some query tracks objects. Tracking uses every frame, however slow the models are. */
  get isTracking() {
    return this.#questions.acceptedQueries.some((query) => query.track || query.line || query.each || query.alert?.dwell_s);
  }

  /** Whether the frames that are sent may become a clip. */
  get isRecorded() {
    return this.#questions.acceptedQueries.some((query) => query.alert?.clip);
  }

  /** Sends an image, and returns the frame number that its results will carry. */
  sendImage(image) {
    this.socket.native.send(image);
    return this.#imagesSent++;
  }
}
