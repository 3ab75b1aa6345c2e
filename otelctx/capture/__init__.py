"""Stage 1: exchanges from HTTP clients, the proxy and files."""
