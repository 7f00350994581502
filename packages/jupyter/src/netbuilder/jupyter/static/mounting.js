// In JupyterLab an output is static HTML, so that it stays readable without its kernel. While the widget's model is
// live, a view of the inspector is displayed instead of that HTML.

const OUTPUT_TAG = "netbuilder-output";
const CONNECT_EVENT = "netbuilder-output-connect";

class StaticOutputElement extends HTMLElement {
  connectedCallback() {
    this.dispatchEvent(new Event(CONNECT_EVENT, { bubbles: true }));
  }
}

// A view beside the element in which JupyterLab renders an output. It persists when the kernel updates the HTML.
class Mount {
  constructor(renderer, createView) {
    this.renderer = renderer;
    this.container = document.createElement("div");
    this.container.className = "jp-OutputArea-output";
    renderer.after(this.container);
    renderer.style.display = "none";
    this.view = createView(this.container.appendChild(document.createElement("div")));
  }

  // Take the static HTML out of the page, so that searches and screen readers find each text once.
  detachContent(element) {
    if (element === this.element) return;
    this.element = element;
    this.content = [...element.childNodes];
    element.replaceChildren();
  }

  dispose() {
    this.view.dispose();
    this.container.remove();
    this.element.replaceChildren(...this.content);
    this.renderer.style.display = "";
  }
}

// Display a view in each output of `model`, now and later. Return a function that restores the static HTML.
export function mountViews(model, createView) {
  const mounts = new Map(); // by renderer

  function mountView(element) {
    const renderer = element.closest(".jp-OutputArea-output");
    if (!renderer || element.dataset.outputId !== model.get("output_id")) return;
    if (!mounts.has(renderer)) mounts.set(renderer, new Mount(renderer, createView));
    mounts.get(renderer).detachContent(element);
  }

  function handleConnect(event) {
    mountView(event.target);
  }

  function unmountViews() {
    document.removeEventListener(CONNECT_EVENT, handleConnect);
    for (const mount of mounts.values()) mount.dispose();
    mounts.clear();
  }

  if (!customElements.get(OUTPUT_TAG)) customElements.define(OUTPUT_TAG, StaticOutputElement);
  document.addEventListener(CONNECT_EVENT, handleConnect);
  for (const element of document.querySelectorAll(OUTPUT_TAG)) mountView(element);
  model.on("comm_live_update", unmountViews); // the kernel has restarted
  return unmountViews;
}
