// An alert's clip, which is fetched only when the user asks for it.

import { make, quietButton, setText } from "../common/dom.js";
import { localLink } from "../service/api.js";

export class Clip {
  button = quietButton("Play the clip", () => (this.#video ? this.#close() : this.#open()), { hidden: true, ariaExpanded: false });
  #note = make("p", { className: "question", role: "status" });
  element = make("div", { className: "clip" }, this.#note);
  #link = null;
  #video = null;

  show(link) {
    this.#link = link;
    this.button.hidden = !link;
  }

  #open() {
    const video = make("video", { src: localLink(this.#link), controls: true, autoplay: true, muted: true, playsInline: true, ariaLabel: "The clip" });
    video.addEventListener("loadeddata", () => setText(this.#note, ""));
    video.addEventListener("error", () => this.#video === video && this.#close("The clip cannot be played. It may not have been recorded, or may have passed the retention limits."));
    this.element.prepend(video);
    this.#setVideo(video, "Loading the clip. A new one must be recorded to its end first.");
  }

  #close(note = "") {
    this.#video.removeAttribute("src");
    this.#video.load(); // ends the video's request
    this.#video.remove();
    this.#setVideo(null, note);
  }

  #setVideo(video, note) {
    this.#video = video;
    this.button.ariaExpanded = Boolean(video);
    setText(this.button, video ? "Close the clip" : "Play the clip");
    setText(this.#note, note);
  }
}
