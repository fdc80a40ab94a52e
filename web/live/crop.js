// Lets the pointer drag out a crop: the part of the frame that a question is about.

import { followRectangle } from "./rectangle.js";

/** Calls `onChange` with each new crop, or with undefined for the whole frame. Returns a function that shows a crop. */
export function followCrop(stage, onChange) {
  const toggle = document.querySelector("#cropping");
  const outline = document.querySelector("#crop");
  let present; // the question's crop, which is shown again if a drag makes no new one

  function show(crop) {
    outline.hidden = !crop;
    if (crop) stage.place(outline, crop);
    return crop;
  }

  function setDragging(isOn) {
    stage.layer.classList.toggle("cropping", (toggle.checked = isOn));
  }

  toggle.addEventListener("change", () => {
    setDragging(toggle.checked);
    if (!toggle.checked) onChange(show(undefined));
  });
  const isDragging = followRectangle(stage, stage.layer, {
    isOn: () => toggle.checked,
    onMove: (crop) => show(crop ?? present),
    onEnd: (crop) => {
      show(crop ?? present);
      if (crop) onChange(crop);
    },
  });
  return (crop, { isAnother } = {}) => {
    present = crop;
    if (isAnother) setDragging(Boolean(crop));
    if (!isDragging()) show(crop);
  };
}
