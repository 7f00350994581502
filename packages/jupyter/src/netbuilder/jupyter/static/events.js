// DOM events. The handlers are on the root element, because the kernel replaces the content of the parts.

import { handleKey } from "./keys.js";

const SLIDER_SIGNIFICANT_DIGITS = 3;

function readSlider(slider) {
  const position = Number(slider.value);
  if (slider.dataset.scale !== "log") return position;
  return Number((10 ** position).toPrecision(SLIDER_SIGNIFICANT_DIGITS));
}

function readControl(control) {
  if (control.type === "checkbox") return control.checked;
  return control.type === "range" ? readSlider(control) : control.value;
}

// A form control sends its value: a slider continuously, and any other when the user commits a change.
function handleInput(view, target) {
  if (target.matches("[data-color-selector]")) view.setColorMode(target.value);
  if (target.type === "range") view.sendAction(target.dataset.action ?? "set_scalar", readSlider(target));
}

function handleChange(view, target) {
  if (target.dataset.action && target.type !== "range") view.sendAction(target.dataset.action, readControl(target));
}

function handleClick(view, target) {
  if (target.closest("input, select")) return;
  const { tab, action, value, canvasCommand } = target.closest("button, [data-action]")?.dataset ?? {};
  const node = target.closest("[data-node]");
  if (tab) {
    view.toggleTab(tab);
  } else if (action) {
    view.sendAction(action, value);
  } else if (canvasCommand) {
    view.canvas.runCommand(canvasCommand);
  } else if (node && !view.canvas.wasDragged) {
    view.selectElement(node);
  }
}

// Rows are selected on pointerdown, because a live table may be replaced before the click completes.
function handlePointerDown(view, target) {
  const row = target.closest("[data-ops], [data-blob]");
  if (row && !target.closest("button, [data-action], .canvas")) view.selectElement(row);
}

function handleDoubleClick(view, target) {
  const node = target.closest("[data-node]");
  if (node) view.toggleGroup(node);
}

function handleFocus(view, target) {
  if (target.matches(".node:focus-visible")) view.canvas.revealNode(target);
}

export function addEventHandlers(view) {
  const { root } = view;
  root.addEventListener("input", (event) => handleInput(view, event.target));
  root.addEventListener("change", (event) => handleChange(view, event.target));
  root.addEventListener("click", (event) => handleClick(view, event.target));
  root.addEventListener("pointerdown", (event) => handlePointerDown(view, event.target));
  root.addEventListener("dblclick", (event) => handleDoubleClick(view, event.target));
  root.addEventListener("focusin", (event) => handleFocus(view, event.target));
  root.addEventListener("keydown", (event) => {
    // JupyterLab gets commands such as Ctrl+S and Shift+Enter, but no plain key, such as B for a new cell.
    const isCommand = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === "Enter");
    if (!isCommand) event.stopPropagation();
    if (handleKey(view, event)) event.preventDefault();
  });
}
