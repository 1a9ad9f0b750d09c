from fmtsa_jax.cli import run

run()
