// Follow our links without loading the page again: Streamlit treats a step in the history as a change of page.
window.otelctxFollow ??= (event) => {
  const link = event.target.closest(".otelctx a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const subject = (url) => [url.pathname, new URLSearchParams(url.search).get("id")].join();
  const stays = subject(link) === subject(location);
  history.pushState(null, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  const call = stays && document.querySelector(".otelctx .call");
  if (call) call.scrollIntoView({ block: "nearest", behavior: "smooth" });
  else document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
};
document.addEventListener("click", window.otelctxFollow);
