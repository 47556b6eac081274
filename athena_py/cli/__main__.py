from athena_py.cli import run

run()
