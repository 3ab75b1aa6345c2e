// Draws a page's HTML by changing only what differs from the last time. What the reader has opened, scrolled, focused,
// typed or zoomed is in elements that stay, so a refresh moves none of it.

const CHART = { displayModeBar: false, showTips: false, doubleClick: "autosize" };
const scroller = () => document.querySelector("[data-testid=stMain]");
const RETRIES = 3;
let plotly; // loaded with the first chart
let bound; // where the reader is going, until that page is drawn

export default function draw({ data, parentElement }) {
  const root = parentElement.querySelector(".page") ?? parentElement.appendChild(document.createElement("div"));
  const fresh = Object.assign(document.createElement("template"), { innerHTML: data.html }).content;
  const [before, focused] = [root.firstChild, document.activeElement];
  root.className = "page";
  updateChildren(root, fresh);
  if (root.firstChild !== before) scroller().scrollTo(0, 0);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  root.querySelectorAll(".chart").forEach(plot);
  root.dataset.params = JSON.stringify(data.params);
  if (bound) checkArrival(data.path);
}

function updateChildren(parent, fresh) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.className}`;
  const known = Map.groupBy(parent.childNodes, identity);
  const children = [...fresh.childNodes].map((node) => update(known.get(identity(node))?.shift(), node));
  [...known.values()].flat().forEach((node) => node.remove());
  children.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function update(node, fresh) {
  if (!node) return fresh;
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  // A box keeps what is being typed, unless the address now gives it another value.
  if (node.matches("input") && node.defaultValue !== fresh.defaultValue) node.value = fresh.defaultValue;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    const readers = name === "open" || (name === "class" && node.matches(".chart"));
    if (readers || value === node.getAttribute(name)) continue;
    value === null ? node.removeAttribute(name) : node.setAttribute(name, value);
  }
  if (!node.matches(".chart")) updateChildren(node, fresh);
  return node;
}

const resizing = new ResizeObserver((entries) => {
  for (const { target: chart } of entries) {
    if (chart.clientWidth) Plotly.Plots.resize(chart);
    else if (!chart.isConnected) resizing.unobserve(Plotly.purge(chart));
  }
});

async function plot(chart) {
  await (plotly ??= new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/plotly.js", onload }));
  }));
  const { figure } = chart.dataset;
  if (!chart.isConnected || chart.drawn === figure) return;
  const [first, { data, layout, calls }] = [!chart.drawn, JSON.parse(figure)];
  Object.assign(chart, { drawn: figure, calls });
  await Plotly.react(chart, data, layout, CHART);
  if (!first || !chart.isConnected) return;
  resizing.observe(chart);
  chart.on("plotly_click", ({ points }) => chart.calls && go(chart.dataset.link, { call: chart.calls[points[0].x] }));
}

// Follow a link without loading the page again: Streamlit treats a step in the history as a change of page.
function go(href, params = {}) {
  const url = new URL(href, location);
  for (const [name, value] of Object.entries(params)) {
    value ? url.searchParams.set(name, value) : url.searchParams.delete(name);
  }
  history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

// A refresh that crosses a step to another page makes Streamlit go back to the old one. So take the step again.
function checkArrival(path) {
  if (bound.url.pathname === path || bound.retries === RETRIES) {
    bound = document.body.ariaBusy = null;
  } else if (bound.url.pathname !== location.pathname) {
    history.replaceState(null, "", bound.url);
    dispatchEvent(new PopStateEvent("popstate", { state: { retries: bound.retries + 1 } }));
  }
}

addEventListener("popstate", ({ state }) => {
  bound = { url: new URL(location), retries: state?.retries ?? 0 };
  document.body.ariaBusy = "true";
});

document.addEventListener("click", (event) => {
  const link = event.target.closest(".otelctx a[href]:not([download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const [from, to] = [location, link].map((url) => new URLSearchParams(url.search).get("call"));
  const chooses = to && to !== from && link.pathname === location.pathname && !link.closest(".chosen");
  if (chooses) document.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  go(link.href);
});

document.addEventListener("submit", (event) => {
  if (!event.target.closest(".otelctx")) return;
  event.preventDefault();
  go(event.target.getAttribute("action"), Object.fromEntries(new FormData(event.target)));
});
