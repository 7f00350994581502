// Marks are CSS classes on all elements that represent an operator or a blob, so that every tab shows one selection.
//
// The widget's `marks` trait has a list of operator indices for each of OPERATOR_MARKS, the selected `blob`, and the
// `seconds` of each operator by index. Source lines are identified by their locations: `breakpoint_lines` lists those with a
// breakpoint, and `line_times` has the seconds of each, as a number and as text.

export const SCROLL_MARKS = ["selected", "current", "failed"]; // these are scrolled into view
const OPERATOR_MARKS = [...SCROLL_MARKS, "breakpoint"];
const MAX_HEAT_PERCENT = 70;
const MAX_LINE_HEAT_PERCENT = 40;
const LINE_HEIGHT_PIXELS = 20;

export function getOperatorIndices(element) {
  return (element.dataset.ops ?? "").split(" ").filter(Boolean).map(Number);
}

function isMarked(element, markedIndices) {
  const indices = getOperatorIndices(element);
  const includesIndex = (index) => markedIndices.has(index);
  if (!element.classList.contains("cluster")) return indices.some(includesIndex);
  // An expanded group is marked only if its operators are exactly the marked ones.
  return indices.length > 1 && indices.length === markedIndices.size && indices.every(includesIndex);
}

// Set `--heat` on each node of the graph, in proportion to its time.
function applyHeatMap(root, secondsByIndex) {
  const nodes = [...root.querySelectorAll(".node[data-ops]")];
  const sumSeconds = (node) => getOperatorIndices(node).reduce((sum, index) => sum + (secondsByIndex[index] ?? 0), 0);
  const nodeSeconds = nodes.map(sumSeconds);
  const maxSeconds = Math.max(...nodeSeconds, Number.MIN_VALUE);
  nodes.forEach((node, index) => {
    node.style.setProperty("--heat", `${(MAX_HEAT_PERCENT * nodeSeconds[index]) / maxSeconds}%`);
  });
}

function applyLineMarks(root, breakpointLocations, timesByLocation) {
  const maxSeconds = Math.max(...Object.values(timesByLocation).map(([seconds]) => seconds), Number.MIN_VALUE);
  for (const line of root.querySelectorAll(".line[data-location]")) {
    const { location } = line.dataset;
    line.classList.toggle("breakpoint", breakpointLocations.includes(location));
    const label = line.querySelector(".line-time");
    if (!label) continue;
    const [seconds, text] = timesByLocation[location] ?? [0, ""];
    label.dataset.time = text;
    label.style.setProperty("--heat", `${(MAX_LINE_HEAT_PERCENT * seconds) / maxSeconds}%`);
  }
}

export function applyMarks(root, marks) {
  const operatorElements = root.querySelectorAll("[data-ops]");
  for (const mark of OPERATOR_MARKS) {
    const markedIndices = new Set(marks[mark]);
    for (const element of operatorElements) element.classList.toggle(mark, isMarked(element, markedIndices));
  }
  for (const row of root.querySelectorAll("tr[data-blob]")) {
    row.classList.toggle("selected", row.dataset.blob === marks.blob);
  }
  applyLineMarks(root, marks.breakpoint_lines ?? [], marks.line_times ?? {});
  applyHeatMap(root, marks.seconds ?? {});
}

// Scroll each listing to its first line with `mark`, without scrolling the notebook.
export function scrollToMark(root, mark) {
  for (const listing of root.querySelectorAll("[data-part=code] .scroll")) {
    const line = listing.querySelector(`.${mark}`);
    if (!line) continue;
    const offset = line.offsetTop - listing.scrollTop;
    if (offset < 0 || offset > listing.clientHeight - LINE_HEIGHT_PIXELS) {
      listing.scrollTop = line.offsetTop - listing.clientHeight / 3;
    }
  }
}
