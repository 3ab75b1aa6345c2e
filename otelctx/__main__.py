from otelctx.cli import main

main()
