// Lets a mouse or a finger drag out a rectangle on the picture.

const SMALLEST = 0.02; // a smaller drag counts as a click

/**
 * Follows the drags on `layer` that start while `isOn()`. `onMove` and `onEnd` get the rectangle in fractions of the frame, or undefined for a click.
 * Returns a function that tells whether a drag is under way.
 */
export function followRectangle(stage, layer, { isOn, onMove, onEnd }) {
  let start;

  function draggedTo(event) {
    const end = stage.under(event);
    const [x_min, x_max] = [start.x, end.x].sort((a, b) => a - b);
    const [y_min, y_max] = [start.y, end.y].sort((a, b) => a - b);
    return Math.min(x_max - x_min, y_max - y_min) >= SMALLEST ? { x_min, y_min, x_max, y_max } : undefined;
  }

  layer.addEventListener("pointerdown", (event) => {
    if (!isOn()) return;
    event.stopPropagation(); // otherwise the layer below would start a drag too
    start = stage.under(event);
    layer.setPointerCapture(event.pointerId);
  });
  layer.addEventListener("pointermove", (event) => start && onMove(draggedTo(event)));
  for (const ending of ["pointerup", "pointercancel"]) {
    layer.addEventListener(ending, (event) => {
      if (!start) return;
      const rectangle = ending === "pointerup" ? draggedTo(event) : undefined;
      start = null;
      onEnd(rectangle);
    });
  }
  return () => Boolean(start);
}
