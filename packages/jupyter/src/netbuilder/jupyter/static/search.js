// The matches of a search in the graph. The `search` entry of the widget's `marks` has the ids of the visible nodes
// that contain `matches`, the id of the `current` one, and a `step` that changes whenever the view must follow it.

import { viewInitializers } from "./view.js";

function applySearchMarks(view) {
  const { matches = [], current, step } = view.model.get("marks").search ?? {};
  const matchIds = new Set(matches);
  for (const node of view.canvas.element.querySelectorAll("[data-node]")) {
    node.classList.toggle("match", matchIds.has(node.dataset.node));
  }
  if (step !== view.state.searchStep) {
    view.state.searchStep = step;
    // The graph may be replaced by the same message, after this call.
    requestAnimationFrame(() => view.canvas.centerNode(view.canvas.findNode(current)));
  }
}

viewInitializers.push((view) => {
  view.observeTrait("marks", () => applySearchMarks(view));
  view.canvas.element.addEventListener("partupdate", () => applySearchMarks(view));

  const input = view.root.querySelector("[data-enter-action=search]");
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.shiftKey) return;
    event.stopPropagation();
    view.sendAction("search_backward", input.value);
  });
  input.addEventListener("input", () => {
    if (!input.value) view.sendAction("search", "");
  });
  view.root.querySelector("[data-action=collapse_all]").addEventListener("click", () => view.canvas.resetViewport());
});
