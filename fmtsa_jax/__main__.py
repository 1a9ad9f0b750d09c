from fmtsa_jax.cli import main

raise SystemExit(main())
