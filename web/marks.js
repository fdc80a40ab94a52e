// Boxes and points over the picture, with their labels.

export function drawMarks(picture, places) {
  const marks = places.map((place) => {
    const mark = document.createElement("div");
    mark.className = "x" in place ? "mark point" : "mark box";
    const label = mark.appendChild(document.createElement("span"));
    label.textContent = place.score ? `${place.label} ${Math.round(100 * place.score)}%` : place.label;
    picture.place(mark, place);
    return mark;
  });
  document.querySelector("#marks").replaceChildren(...marks);
}
