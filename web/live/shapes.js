// Draws the questions' zones and lines, and lets the pointer draw and drag those of the selected question.

import { element, make, setText } from "../common/dom.js";
import { pointsText, takes, toPoints, unlessWrong } from "../questions/fields.js";

const SMALLEST = 0.02; // any shorter drag is a click
const LABEL_OFFSET = 0.01; // a share of the image. The style sheet shifts a label further by its own size, clear of the handle
const HELP = {
  zone: "Drag a rectangle on the picture.",
  line: "Drag from one end of the line to the other.",
  corners: "Drag a corner to move it, or a small dot to add one. A double click removes a corner.",
};

export class Shapes {
  #stage;
  #onChange;
  #own = {}; // the selected question's zone and line, as lists of [x, y]
  #kind;
  #counts; // of the selected question's line, unless that has been moved
  #others = []; // the other questions' `{zone, line, counts}`
  #tool = null; // "zone" or "line", while the next drag draws one
  #drag = null; // `{name, pointsAt(point), points}`
  #drawnKey;

  /** `onChange` gets the editor's changed fields. */
  constructor(stage, onChange) {
    [this.#stage, this.#onChange] = [stage, onChange];
    for (const name of ["zone", "line"]) {
      element(`draw-${name}`).addEventListener("click", () => this.#choose(this.#tool === name ? null : name));
      element(`remove-${name}`).addEventListener("click", () => {
        element(`draw-${name}`).focus();
        this.#change(name, undefined);
      });
    }
    element("turn-line").addEventListener("click", () => this.#change("line", this.#own.line.toReversed()));
    const layer = element("handles");
    layer.addEventListener("pointerdown", (event) => {
      event.stopPropagation(); // otherwise the drag would also start a crop
      this.#drag = this.#dragFrom(this.#pointOf(event), event.target.handle);
      layer.setPointerCapture(event.pointerId);
    });
    layer.addEventListener("pointermove", (event) => {
      if (!this.#drag) return;
      this.#drag.points = this.#drag.pointsAt(this.#pointOf(event));
      this.#draw();
    });
    for (const ending of ["pointerup", "pointercancel"]) {
      layer.addEventListener(ending, () => {
        const { name, points } = this.#drag ?? {};
        this.#drag = null;
        if (points && ending === "pointerup") this.#change(name, points);
        else this.#draw();
      });
    }
    layer.addEventListener("dblclick", ({ clientX, clientY }) => {
      const { name, role, at } = document.elementFromPoint(clientX, clientY).handle ?? {};
      if (role === "corner" && name === "zone" && this.#own.zone.length > 3) this.#change(name, this.#own.zone.toSpliced(at, 1));
    });
  }

  /** `countsOf(id)` returns the counts of a question's line, as the service has accepted it. */
  show({ all, selected }, countsOf) {
    const { fields, accepted } = selected;
    const [zone, line] = ["zone", "line"].map((name) => unlessWrong(() => toPoints(fields, name)));
    this.#own = { zone, line: line?.length === 2 ? line : undefined };
    this.#counts = pointsText(line) === pointsText(accepted?.line) ? countsOf(selected.id) : undefined;
    this.#others = all.filter((each) => each !== selected && each.accepted).map(({ id, accepted: { zone, line } }) => ({ zone, line, counts: countsOf(id) }));
    if (!takes((this.#kind = fields.kind), this.#tool)) this.#tool = null;
    this.#draw();
  }

  #choose(tool) {
    this.#tool = tool;
    if (tool) this.#stage.layer.scrollIntoView({ block: "nearest" });
    this.#draw();
  }

  #change(name, points) {
    this.#tool = null;
    this.#onChange({ [name]: pointsText(points?.map((point) => point.map((value) => Math.round(value * 1e3) / 1e3))) });
  }

  #pointOf(event) {
    const { x, y } = this.#stage.under(event);
    return [x, y];
  }

  /** Returns the drag that starts at this point, on a handle or with a tool. */
  #dragFrom([x, y], { name = this.#tool, role, at } = {}) {
    const points = this.#own[name];
    const isClick = (...sides) => sides.some((side) => Math.abs(side) < SMALLEST);
    const within = (shift, axis) => Math.min(Math.max(shift, ...points.map((each) => -each[axis])), ...points.map((each) => 1 - each[axis]));
    const ways = {
      corner: (to) => points.with(at, to),
      between: (to) => points.toSpliced(at + 1, 0, to),
      whole: (to) => points.map((each) => [each[0] + within(to[0] - x, 0), each[1] + within(to[1] - y, 1)]),
      zone: (to) => (isClick(to[0] - x, to[1] - y) ? undefined : [[x, y], [to[0], y], to, [x, to[1]]]),
      line: (to) => (isClick(Math.hypot(to[0] - x, to[1] - y)) ? undefined : [[x, y], to]),
    };
    return name && { name, pointsAt: ways[role ?? name] };
  }

  #draw() {
    const dragged = this.#drag?.points && { [this.#drag.name]: this.#drag.points };
    const own = { ...this.#own, ...dragged, counts: dragged?.line ? undefined : this.#counts };
    const shapes = [own, ...this.#others];
    const key = JSON.stringify([shapes, this.#tool, this.#kind]);
    if (key === this.#drawnKey) return;
    this.#drawnKey = key;
    for (const name of ["zone", "line"]) {
      element(`${name}s`).setAttribute("d", shapes.map((shape) => (shape[name] ? pathOf(shape[name]) : "")).join(""));
      element(`draw-${name}`).hidden = !takes(this.#kind, name);
      element(`draw-${name}`).ariaPressed = this.#tool === name;
      element(`remove-${name}`).hidden = !this.#own[name];
    }
    element("turn-line").hidden = !this.#own.line;
    element("drawing").hidden = !takes(this.#kind, "zone");
    setText(element("drawing-help"), HELP[this.#tool ?? (this.#own.zone && "corners")] ?? "");
    element("counts").replaceChildren(...shapes.filter(({ line }) => line).flatMap((shape) => this.#sideLabels(shape)));
    element("handles").classList.toggle("drawing", this.#tool !== null);
    element("handles").replaceChildren(...(this.#tool ? [] : ["zone", "line"].flatMap((name) => this.#handles(name, own[name]))));
  }

  /** Returns a label for each side of a line, with the number of crossings to that side. */
  #sideLabels({ line: [start, end], counts }) {
    const [across, down] = [end[0] - start[0], end[1] - start[1]];
    return Object.entries({ in: 1, out: -1 }).map(([direction, sign]) => {
      const [sideX, sideY] = [-down, across].map((part) => (sign * part) / (Math.hypot(across, down) || 1));
      const [x, y] = middleOf([start, end]);
      const label = make("div", { className: direction }, make("span", {}, counts ? `${direction} ${counts[direction]}` : direction));
      label.style.setProperty("--side-x", sideX);
      label.style.setProperty("--side-y", sideY);
      return this.#placed(label, [x + sideX * LABEL_OFFSET, y + sideY * LABEL_OFFSET].map((value) => Math.min(Math.max(value, 0.1), 0.9)));
    });
  }

  #handles(name, points = []) {
    const handle = (role, point, at) => this.#placed(make("div", { className: `${name} ${role}`, handle: { name, role, at } }), point);
    const sides = name === "zone" ? points.map((point, at) => middleOf([point, points[(at + 1) % points.length]])) : [];
    const whole = points.length ? [handle("whole", middleOf(points))] : [];
    return [...whole, ...sides.map((point, at) => handle("between", point, at)), ...points.map((point, at) => handle("corner", point, at))];
  }

  #placed(child, [x, y]) {
    this.#stage.place(child, { x, y });
    return child;
  }
}

export const pathOf = (points) => `M${points.map((point) => point.join(" ")).join("L")}Z`;
export const middleOf = (points) => [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
