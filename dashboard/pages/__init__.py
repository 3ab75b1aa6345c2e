"""One module a page. Pages hold layout only: figures come from `otelctx.storage.queries`."""
