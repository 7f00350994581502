// The index inputs of an array's slice: see panels/slices.py.

import { viewInitializers } from "./view.js";

function commitSliceIndex(view, input) {
  const { axis } = input.dataset;
  if (axis === undefined || !Number.isFinite(input.valueAsNumber)) return;
  const index = Math.min(Math.max(Math.trunc(input.valueAsNumber), 0), Number(input.max));
  input.value = index;
  view.sendAction("set_slice_index", `${axis}:${index}`);
}

viewInitializers.push((view) => {
  view.root.addEventListener("change", (event) => commitSliceIndex(view, event.target));
  view.root.addEventListener("keydown", (event) => {
    if (event.key === "Enter") commitSliceIndex(view, event.target);
  });
});
