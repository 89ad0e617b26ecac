"""The `kubefit` command. Each subcommand imports what it needs only when it runs."""

import typer

app = typer.Typer(
    help="Serve GGUF models on Kubernetes GPUs: if it is Ready, it fits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
