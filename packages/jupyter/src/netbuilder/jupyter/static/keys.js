// Keyboard navigation. Each handler returns whether it has consumed the key.

const ARROW_DIRECTIONS = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};
const ZOOM_COMMANDS = { "+": "in", "=": "in", "-": "out", 0: "fit" };
const PAN_STEP_PIXELS = 40;

function getAdjacentItem(items, current, offset) {
  const index = items.indexOf(current) + offset;
  return items[Math.min(Math.max(index, 0), items.length - 1)];
}

function handleTextInputKey(view, { key, target }) {
  if (key !== "Enter") return false;
  view.sendAction(target.dataset.enterAction, target.value);
  return true;
}

function handleTabKey({ key, target }) {
  const direction = ARROW_DIRECTIONS[key];
  if (!direction) return false;
  getAdjacentItem([...target.parentNode.children], target, direction.x).focus();
  return true;
}

function handleGraphKey(view, { key, target }) {
  const direction = ARROW_DIRECTIONS[key];
  const node = target.closest("[data-node]");
  if (direction) {
    view.canvas.panBy(-PAN_STEP_PIXELS * direction.x, -PAN_STEP_PIXELS * direction.y);
  } else if (ZOOM_COMMANDS[key]) {
    view.canvas.runCommand(ZOOM_COMMANDS[key]);
  } else if (node && key === "Enter") {
    view.selectElement(node);
  } else if (node && key === " ") {
    view.toggleGroup(node);
  } else {
    return false;
  }
  return true;
}

function handleListKey(view, { key, target }, list) {
  if (key === "b") {
    target.querySelector(":scope > [data-action$=breakpoint]")?.click();
    return true;
  }
  const rows = [...list.querySelectorAll(".line[data-ops], tr[data-ops], tr[data-blob]")];
  const offset = ARROW_DIRECTIONS[key]?.y;
  if (!offset || rows.length === 0) return false;
  const row = getAdjacentItem(rows, target, offset);
  row.focus();
  view.selectElement(row);
  return true;
}

export function handleKey(view, event) {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return false;
  if (target.dataset.enterAction) return handleTextInputKey(view, event);
  if (target.dataset.tab) return handleTabKey(event);
  if (target.closest(".canvas")) return handleGraphKey(view, event);
  const list = target.closest("[data-list]");
  return list !== null && handleListKey(view, event, list);
}
