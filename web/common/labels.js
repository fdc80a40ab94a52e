// Moves marks' labels apart and into the picture, so that each can be read.

const GAP = 1; // pixels between labels
const POINT = 18; // pixels that are kept free around an obstacle without a size, such as a handle
const cost = ([across, down]) => Math.hypot(across, down > 0 ? 2 * down : down); // below, a label hides its object
const steps = (most) => Array.from({ length: 2 * most + 1 }, (_, at) => at - most);
// The moves to try, the nearest first: across in quarters of a label's width, and down in its heights.
const MOVES = steps(8).flatMap((across) => steps(10).map((down) => [across, down])).sort((a, b) => cost(a) - cost(b));

/** Puts each label above its mark, or at the nearest free place. Earlier marks go first, and none covers an obstacle. */
export function spreadLabels(marks, obstacles = []) {
  const picture = marks[0]?.offsetParent?.getBoundingClientRect();
  if (!picture) return;
  const taken = obstacles.map((each) => {
    const drawn = each.getBoundingClientRect();
    const [width, height] = [drawn.width || POINT, drawn.height || POINT];
    return { x: drawn.x + (drawn.width - width) / 2 - picture.x, y: drawn.y + (drawn.height - height) / 2 - picture.y, width, height };
  });
  const sizes = marks.map(({ firstChild }) => ({ width: firstChild.offsetWidth + GAP, height: firstChild.offsetHeight + GAP }));
  const within = (value, most) => Math.max(Math.min(value, most), 0);
  marks.forEach(({ style, firstChild }, at) => {
    const { width, height } = sizes[at];
    const [left, top] = [(parseFloat(style.left) * picture.width) / 100, (parseFloat(style.top) * picture.height) / 100]; // where a glide ends
    const moved = ([across, down]) => ({ x: within(left + (across * width) / 4, picture.width - width), y: within(top + GAP + (down - 1) * height, picture.height - height), width, height });
    const place = moved(MOVES.find((move) => isFree(moved(move), taken)) ?? MOVES[0]);
    taken.push(place);
    firstChild.style.translate = `${place.x - left}px ${place.y - top}px`;
  });
}

function isFree({ x, y, width, height }, taken) {
  return taken.every((other) => Math.min(x + width - other.x, other.x + other.width - x, y + height - other.y, other.y + other.height - y) < GAP / 2);
}
