// One view of the inspector. It displays the HTML that the kernel renders, and sends the user's actions back.

import { Canvas } from "./canvas.js";
import { SCROLL_MARKS, applyMarks, getOperatorIndices, scrollToMark } from "./marks.js";

// The functions that are called with each new view. A script adds its own event handlers through one.
export const viewInitializers = [];

function getFocusKey(element) {
  return element.dataset.key ?? `${element.dataset.action} ${element.dataset.value}`;
}

// Replace the content of `part`. If an element in it has the focus, move the focus to its replacement.
function replaceContent(part, html) {
  const focused = document.activeElement;
  const containsFocus = part !== focused && part.contains(focused);
  part.innerHTML = html;
  if (!containsFocus) return;
  const candidates = [...part.querySelectorAll("[data-key], [data-action]")];
  const replacement = candidates.find((element) => getFocusKey(element) === getFocusKey(focused));
  replacement?.focus({ preventScroll: true });
}

export class InspectorView {
  constructor(model, root, state) {
    this.model = model;
    this.root = root;
    this.state = state;
    this.subscriptions = [];
    this.pressedPart = null;

    root.className = "netbuilder";
    root.innerHTML = model.get("skeleton");
    this.canvas = new Canvas(root.querySelector(".canvas"), state.viewport);
    this.setColorMode(state.colorMode);

    for (const part of root.querySelectorAll("[data-part]")) {
      this.observeTrait(part.dataset.part, (html) => this.updatePart(part, html));
      part.addEventListener("pointerdown", () => this.deferUpdates(part));
    }
    this.observeTrait("marks", (marks) => this.updateMarks(marks));
    this.observeTrait("tab", (title) => this.updateTabs(title));
    this.resizeObserver = new ResizeObserver(() => this.canvas.updateLayout());
    this.resizeObserver.observe(this.canvas.element);
  }

  dispose() {
    this.resizeObserver.disconnect();
    for (const { event, listener } of this.subscriptions) this.model.off(event, listener);
  }

  // Updates from the kernel

  // Call `callback` with the value of a trait, now and after each change.
  observeTrait(name, callback) {
    const event = `change:${name}`;
    const listener = () => callback(this.model.get(name));
    this.subscriptions.push({ event, listener });
    this.model.on(event, listener);
    listener();
  }

  // Keep the content of `part` until the pointer is released. A click is lost if its target is replaced before that.
  deferUpdates(part) {
    const html = this.model.get(part.dataset.part);
    const controller = new AbortController();
    const resumeUpdates = () => {
      controller.abort();
      this.pressedPart = null;
      const latestHtml = this.model.get(part.dataset.part);
      if (latestHtml !== html) this.updatePart(part, latestHtml);
    };
    this.pressedPart = part;
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(type, () => setTimeout(resumeUpdates), { capture: true, signal: controller.signal });
    }
  }

  updatePart(part, html) {
    if (part === this.pressedPart) return;
    replaceContent(part, html);
    applyMarks(this.root, this.state.marks);
    if (part === this.canvas.element) this.canvas.updateLayout();
    if (part.dataset.part === "code") {
      for (const mark of SCROLL_MARKS) scrollToMark(this.root, mark);
    }
    part.dispatchEvent(new CustomEvent("partupdate", { bubbles: true }));
  }

  updateMarks(marks) {
    const changedMarks = SCROLL_MARKS.filter((mark) => String(this.state.marks[mark]) !== String(marks[mark]));
    this.state.marks = marks;
    applyMarks(this.root, marks);
    requestAnimationFrame(() => this.revealMarks(changedMarks));
  }

  updateTabs(openTitle) {
    for (const tab of this.root.querySelectorAll("[data-tab]")) tab.ariaSelected = tab.dataset.tab === openTitle;
    for (const panel of this.root.querySelectorAll("[data-panel]")) panel.hidden = panel.dataset.panel !== openTitle;
    this.canvas.updateLayout();
    this.revealMarks(SCROLL_MARKS);
  }

  revealMarks(marks) {
    for (const mark of marks) {
      scrollToMark(this.root, mark);
      this.canvas.revealNode(this.root.querySelector(`.node.${mark}`));
    }
  }

  // Actions of the user

  sendAction(action, value) {
    this.model.send({ action, value });
  }

  selectElement(element) {
    if (element.dataset.blob) {
      this.sendAction("select_blob", element.dataset.blob);
      return;
    }
    const selected = getOperatorIndices(element);
    this.state.marks = { ...this.state.marks, selected };
    applyMarks(this.root, this.state.marks);
    scrollToMark(this.root, "selected");
    this.sendAction("select_operators", selected);
  }

  toggleGroup(node) {
    this.canvas.anchorNode(node);
    this.sendAction("toggle_group", node.dataset.node);
  }

  toggleTab(title) {
    this.model.set("tab", title === this.model.get("tab") ? "" : title);
    this.model.save_changes();
  }

  setColorMode(mode) {
    this.state.colorMode = mode;
    this.root.dataset.colorMode = mode;
    this.root.querySelector("[data-color-selector]").value = mode;
  }
}
