// "Hide an area": shows the source's mask, and lets the pointer add a rectangle to it.

import { element, make, quietButton, setText } from "../common/dom.js";
import { plainly } from "../service/errors.js";
import { followRectangle } from "./rectangle.js";
import { middleOf, pathOf } from "./shapes.js";

const MOST_AREAS = 32; // the service's limit
const NEAR_EDGE = 0.03; // a side this near the frame's edge moves onto it, since a finger cannot start exactly there

export class Hiding {
  #stage;
  #mask; // see masks.js
  #isDrawing = false;
  #dragged; // the polygon under the pointer, or the one that is being saved
  #drawnKey;

  constructor(stage) {
    this.#stage = stage;
    element("hide-area").addEventListener("click", () => {
      this.#isDrawing = !this.#isDrawing;
      if (this.#isDrawing) stage.layer.scrollIntoView({ block: "nearest" });
      this.#draw();
    });
    followRectangle(stage, element("hidden-areas"), {
      isOn: () => this.#isDrawing,
      onMove: (rectangle) => this.#drag(rectangle),
      onEnd: (rectangle) => {
        this.#isDrawing = !rectangle;
        const polygon = this.#drag(rectangle);
        if (polygon) this.#edit((polygons) => [...polygons, polygon], "The area is not hidden.");
      },
    });
  }

  /** Shows another source's mask, or none until that is known. */
  use(mask) {
    [this.#mask, this.#isDrawing, this.#dragged] = [mask, false, undefined];
    setText(element("hiding-error"), "");
    this.#draw();
  }

  follow(stream) {
    this.#mask?.follow(stream);
    this.#draw();
  }

  #drag(rectangle) {
    this.#dragged = rectangle && cornersOf(rectangle);
    this.#draw();
    return this.#dragged;
  }

  #remove(polygon) {
    element("hide-area").focus();
    this.#edit((polygons) => polygons.filter((each) => String(each) !== String(polygon)), "The area is still hidden.");
  }

  async #edit(change, failure) {
    setText(element("hiding-error"), "");
    try {
      await this.#mask.edit(change);
    } catch (error) {
      setText(element("hiding-error"), `${failure} ${plainly(error)}`);
    }
    this.#drag(undefined);
  }

  #draw() {
    const polygons = this.#mask?.polygons ?? [];
    element("hide-area").disabled = !this.#mask || polygons.length >= MOST_AREAS;
    element("hide-area").ariaPressed = this.#isDrawing;
    element("hidden-areas").classList.toggle("drawing", this.#isDrawing);
    setText(element("hiding-help"), this.#isDrawing ? "Drag a rectangle over what is to be hidden." : "");
    element("hiding").classList.toggle("in-use", this.#isDrawing || polygons.length > 0);
    element("new-area").setAttribute("d", this.#dragged ? pathOf(this.#dragged) : "");
    if (this.#drawnKey === (this.#drawnKey = JSON.stringify(polygons))) return;
    element("mask").replaceChildren(...polygons.map(shapeOf));
    element("hidden-areas").replaceChildren(...polygons.map((polygon, at) => this.#number(polygon, at + 1)));
    element("remove-areas").replaceChildren(...polygons.map((polygon, at) => quietButton(`Show area ${at + 1} again`, () => this.#remove(polygon))));
  }

  #number(polygon, number) {
    const [x, y] = middleOf(polygon);
    const label = make("div", {}, make("span", {}, String(number)));
    this.#stage.place(label, { x, y });
    return label;
  }
}

function cornersOf(rectangle) {
  const snapped = (value) => (value < NEAR_EDGE ? 0 : value > 1 - NEAR_EDGE ? 1 : value);
  const [left, top] = [rectangle.x_min, rectangle.y_min].map((value) => Math.floor(Math.min(value, snapped(value)) * 1e3) / 1e3);
  const [right, bottom] = [rectangle.x_max, rectangle.y_max].map((value) => Math.ceil(Math.max(value, snapped(value)) * 1e3) / 1e3);
  return [[left, top], [right, top], [right, bottom], [left, bottom]];
}

/** Each polygon is a shape of its own, since one path may leave a hole where two overlap. */
function shapeOf(polygon) {
  const shape = document.createElementNS(element("mask").namespaceURI, "path");
  shape.setAttribute("d", pathOf(polygon));
  return shape;
}
