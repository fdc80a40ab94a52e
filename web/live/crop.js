// Lets the pointer drag out a crop: the part of the frame that a question is about.

const SMALLEST = 0.02; // anything less is a click

/** Calls `onChange` with each new crop, or with undefined for the whole frame. Returns a function that shows a crop. */
export function followCrop(stage, onChange) {
  const toggle = document.querySelector("#cropping");
  const outline = document.querySelector("#crop");
  let start;
  let present; // the question's crop, which stays unless a drag ends in another

  function show(crop) {
    outline.hidden = !crop;
    if (crop) stage.place(outline, crop);
    return crop;
  }

  function draggedTo(event) {
    const end = stage.under(event);
    const [x_min, x_max] = [start.x, end.x].sort((a, b) => a - b);
    const [y_min, y_max] = [start.y, end.y].sort((a, b) => a - b);
    return Math.min(x_max - x_min, y_max - y_min) >= SMALLEST ? { x_min, y_min, x_max, y_max } : undefined;
  }

  function setDragging(isOn) {
    stage.layer.classList.toggle("cropping", (toggle.checked = isOn));
  }

  toggle.addEventListener("change", () => {
    setDragging(toggle.checked);
    if (!toggle.checked) onChange(show(undefined));
  });
  stage.layer.addEventListener("pointerdown", (event) => {
    if (!toggle.checked) return;
    start = stage.under(event);
    stage.layer.setPointerCapture(event.pointerId);
  });
  stage.layer.addEventListener("pointermove", (event) => start && show(draggedTo(event) ?? present));
  for (const ending of ["pointerup", "pointercancel"]) {
    stage.layer.addEventListener(ending, (event) => {
      const crop = start && ending === "pointerup" ? draggedTo(event) : undefined;
      start = null;
      show(crop ?? present);
      if (crop) onChange(crop);
    });
  }
  return (crop, { isAnother } = {}) => {
    present = crop;
    if (isAnother) setDragging(Boolean(crop));
    if (!start) show(crop);
  };
}
