// Panning and zooming of the graph.

const MIN_INITIAL_SCALE = 0.7; // text is illegible below this
const MIN_FIT_SCALE = 0.02;
const MAX_FIT_SCALE = 0.9;
const ZOOM_STEP = 1.25;
const WHEEL_ZOOM_PIXELS = 400; // scrolling this far zooms by a factor of e
const DRAG_THRESHOLD_PIXELS = 4;
const SIDE_MARGIN_PIXELS = 20;
const BOTTOM_MARGIN_PIXELS = 30;

// Return the offset of the graph along one axis. `slack` is the size of the view minus that of the graph.
function clampOffset(offset, slack) {
  return slack >= 0 ? slack / 2 : Math.min(0, Math.max(slack, offset));
}

export class Canvas {
  // `viewport` outlives `element`. After the first layout, it is {x, y, scale, width, anchor, isReset}.
  constructor(element, viewport) {
    this.element = element;
    this.viewport = viewport;
    this.wasDragged = false;
    element.addEventListener("pointerdown", (event) => this.startDrag(event));
    element.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
  }

  get svg() {
    return this.element.querySelector("svg");
  }

  get isVisible() {
    return this.element.clientWidth > 0;
  }

  // Call this when the SVG has been replaced, or has become visible.
  updateLayout() {
    if (!this.svg || !this.isVisible) return;
    if (this.viewport.scale === undefined) this.zoomToFit(MIN_INITIAL_SCALE);
    // The center stays in the center when the canvas is resized.
    const width = this.element.clientWidth;
    this.panBy((width - (this.viewport.width ?? width)) / 2, 0);
    this.viewport.width = width;
    const { anchor } = this.viewport;
    const node = anchor && this.findNode(anchor.id);
    if (node) {
      const { x, y } = this.getTopCenter(node);
      this.panBy(anchor.x - x, anchor.y - y);
    }
    if (this.viewport.isReset || !this.hasNodeInView()) this.showStart();
  }

  findNode(id) {
    return this.element.querySelector(`[data-node=${id}]`);
  }

  hasNodeInView() {
    const view = this.element.getBoundingClientRect();
    return [...this.svg.querySelectorAll(".node")].some((node) => {
      const { left, right, top, bottom } = node.getBoundingClientRect();
      return left < view.right && right > view.left && top < view.bottom && bottom > view.top;
    });
  }

  // Fit the graph if its text stays legible, and otherwise show its first node.
  showStart() {
    this.zoomToFit(MIN_INITIAL_SCALE);
    if (!this.hasNodeInView()) this.revealNode(this.svg.querySelector(".node"));
  }

  // Show the start of the graph, and that of each graph that replaces it, until the user moves the view.
  resetViewport() {
    Object.assign(this.viewport, { anchor: null, isReset: true });
    this.updateLayout();
  }

  // Keep `node` at its position on the screen when its group expands or collapses.
  anchorNode(node) {
    this.viewport.anchor = { id: node.dataset.node, ...this.getTopCenter(node) };
    this.viewport.isReset = false;
  }

  getTopCenter(node) {
    const nodeBounds = node.getBoundingClientRect();
    const canvasBounds = this.element.getBoundingClientRect();
    return { x: nodeBounds.left + nodeBounds.width / 2 - canvasBounds.left, y: nodeBounds.top - canvasBounds.top };
  }

  // Center `node`, unless it is already in view.
  revealNode(node) {
    if (!node || !this.isVisible) return;
    const { x, y } = this.getTopCenter(node);
    const { clientWidth: width, clientHeight: height } = this.element;
    const isOutsideHorizontally = x < SIDE_MARGIN_PIXELS || x > width - SIDE_MARGIN_PIXELS;
    const isOutsideVertically = y < 0 || y > height - BOTTOM_MARGIN_PIXELS;
    if (isOutsideHorizontally || isOutsideVertically) this.centerNode(node);
  }

  // Move the top of `node` towards the center, at a legible scale, but keep the view within the graph.
  centerNode(node) {
    if (!node || !this.isVisible) return;
    this.zoomBy(Math.max(MIN_INITIAL_SCALE / this.viewport.scale, 1));
    const { x, y } = this.getTopCenter(node);
    const { clientWidth: width, clientHeight: height } = this.element;
    const graphBounds = this.svg.getBoundingClientRect();
    this.panBy(
      clampOffset(this.viewport.x + width / 2 - x, width - graphBounds.width) - this.viewport.x,
      clampOffset(this.viewport.y + height / 2 - y, height - graphBounds.height) - this.viewport.y,
    );
  }

  applyTransform() {
    const { x, y, scale } = this.viewport;
    this.svg.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  panBy(deltaX, deltaY) {
    if (deltaX || deltaY) Object.assign(this.viewport, { anchor: null, isReset: false });
    this.viewport.x += deltaX;
    this.viewport.y += deltaY;
    this.applyTransform();
  }

  // The point (x, y) of the canvas stays fixed.
  zoomBy(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    this.viewport.scale *= factor;
    this.panBy((x - this.viewport.x) * (1 - factor), (y - this.viewport.y) * (1 - factor));
  }

  fitWholeGraph() {
    Object.assign(this.viewport, { anchor: null, isReset: false });
    this.zoomToFit(MIN_FIT_SCALE);
  }

  zoomToFit(minScale) {
    const { clientWidth: width, clientHeight: height } = this.element;
    const graphWidth = this.svg.width.baseVal.value;
    const graphHeight = this.svg.height.baseVal.value;
    const scale = Math.max(minScale, Math.min(MAX_FIT_SCALE, width / graphWidth, height / graphHeight));
    this.viewport.scale = scale;
    this.viewport.x = (width - graphWidth * scale) / 2;
    this.viewport.y = Math.max(0, (height - graphHeight * scale) / 2);
    this.applyTransform();
  }

  // Without a modifier key, the wheel scrolls the notebook unless the graph has the focus.
  handleWheel(event) {
    const isZoom = event.ctrlKey || event.metaKey;
    if (!this.svg || !(isZoom || this.element.contains(document.activeElement))) return;
    event.preventDefault();
    if (isZoom) {
      const bounds = this.element.getBoundingClientRect();
      const factor = Math.exp(-event.deltaY / WHEEL_ZOOM_PIXELS);
      this.zoomBy(factor, event.clientX - bounds.left, event.clientY - bounds.top);
    } else {
      this.panBy(-event.deltaX, -event.deltaY);
    }
  }

  startDrag(startEvent) {
    if (!this.svg || startEvent.button !== 0) return;
    this.wasDragged = false;
    let previousEvent = startEvent;
    const handleMove = (event) => {
      const distance = Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY);
      this.wasDragged ||= distance > DRAG_THRESHOLD_PIXELS;
      this.panBy(event.clientX - previousEvent.clientX, event.clientY - previousEvent.clientY);
      previousEvent = event;
    };
    const controller = new AbortController();
    addEventListener("pointermove", handleMove, { signal: controller.signal });
    addEventListener("pointerup", () => controller.abort(), { signal: controller.signal });
  }

  downloadSvg() {
    const copy = this.svg.cloneNode(true);
    copy.style.removeProperty("transform");
    const file = new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(file);
    link.download = "program.svg";
    link.click();
    URL.revokeObjectURL(link.href);
  }

  runCommand(name) {
    const commands = {
      in: () => this.zoomBy(ZOOM_STEP),
      out: () => this.zoomBy(1 / ZOOM_STEP),
      fit: () => this.fitWholeGraph(),
      save: () => this.downloadSvg(),
    };
    if (this.svg) commands[name]();
  }
}
