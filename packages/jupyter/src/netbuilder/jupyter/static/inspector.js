// The entry point of the widget.

import { addEventHandlers } from "./events.js";
import { mountViews } from "./mounting.js";
import { InspectorView, viewInitializers } from "./view.js";

export default function createWidget() {
  // An output can get a new view when its static form changes, so this state belongs to the model.
  const state = { viewport: {}, marks: {}, colorMode: "kind" };

  function createView(model, root) {
    const view = new InspectorView(model, root, state);
    addEventHandlers(view);
    for (const initialize of viewInitializers) initialize(view);
    return view;
  }

  return {
    initialize({ model }) {
      return mountViews(model, (root) => createView(model, root));
    },
    render({ model, el }) {
      const view = createView(model, el);
      return () => view.dispose();
    },
  };
}
