from reconciler.cli.main import reconciler

reconciler(prog_name="reconciler")
