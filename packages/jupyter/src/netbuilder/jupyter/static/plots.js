// The value under the pointer in a plot, and the selection of its iteration. line_charts.py writes `data-plot`.

import { viewInitializers } from "./view.js";

const VERTICAL_DISTANCE_WEIGHT = 0.3; // below 1, so that the pointer need not be on the curve

// Return the point that is nearest to `pointer`, with its plot and its line, or null if there is no plot there.
function findPlotPoint(root, pointer, includesPrevious) {
  const svg = document.elementFromPoint(pointer.clientX, pointer.clientY)?.closest("[data-plot]");
  if (!svg || !root.contains(svg)) return null;
  const plot = JSON.parse(svg.dataset.plot);
  const bounds = svg.getBoundingClientRect();
  let nearest = null;
  for (const line of plot.lines.filter(({ isPrevious }) => includesPrevious || !isPrevious)) {
    const firstNonFinite = line.points.find(([, , value]) => !Number.isFinite(Number(value)));
    for (const point of line.points) {
      const [x, y, value, index, iteration] = point;
      // The first NaN is drawn as a vertical line, so it is near at any height.
      const deltaY = point === firstNonFinite && !line.isPrevious ? 0 : pointer.clientY - bounds.top - y;
      const distance = Math.hypot(pointer.clientX - bounds.left - x, VERTICAL_DISTANCE_WEIGHT * deltaY);
      if (!nearest || distance < nearest.distance) nearest = { svg, plot, line, x, y, value, index, iteration, distance };
    }
  }
  return nearest;
}

function canSelectPoint(root) {
  return root.querySelector("[data-selects-iteration]") !== null;
}

function describePoint({ line, value, index, iteration }) {
  const name = [line.isPrevious ? "previous run" : "", line.name].filter(Boolean).join(", ");
  const position = iteration < 0 ? `index ${index.toLocaleString("en")}` : `iteration ${iteration.toLocaleString("en")}`;
  return `${name ? `${name}: ` : ""}${value} at ${position}`;
}

function showPlotPoint(root, pointer) {
  for (const element of root.querySelectorAll(".plot-point, .plot-value")) element.remove();
  const point = pointer && findPlotPoint(root, pointer, true);
  if (!point) return;
  const dot = document.createElement("span");
  dot.className = "plot-point";
  dot.style.translate = `${point.x}px ${point.y}px`;
  const label = document.createElement("span");
  label.className = "plot-value";
  label.textContent = describePoint(point);
  point.svg.after(dot, label);
  point.svg.style.cursor = canSelectPoint(root) ? "pointer" : "crosshair";
}

function selectPlotPoint(view, pointer) {
  const point = findPlotPoint(view.root, pointer, false); // only the latest run can be replayed
  if (!point || !canSelectPoint(view.root)) return;
  const { blob, writeStride } = point.plot;
  view.sendAction("select_iteration", {
    blob,
    iteration: point.iteration < 0 ? null : point.iteration,
    write_index: writeStride === null ? null : point.index * writeStride,
  });
}

viewInitializers.push((view) => {
  const part = view.root.querySelector("[data-part=plots]");
  let pointer = null;
  const setPointer = (event) => {
    pointer = event;
    showPlotPoint(view.root, pointer);
  };
  part.addEventListener("pointermove", setPointer);
  part.addEventListener("pointerleave", () => setPointer(null));
  part.addEventListener("partupdate", () => setPointer(pointer));
  part.addEventListener("click", (event) => selectPlotPoint(view, event));
});
