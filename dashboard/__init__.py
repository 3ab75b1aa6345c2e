"""The Streamlit dashboard, installed as `otelctx_dashboard`."""
