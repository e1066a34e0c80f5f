import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument(
    "shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False), metavar="SHELL"
)
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that gives a shell Tab completion.

    SHELL is bash (4.4 or later), zsh or fish. Put its line in the shell's start-up file:

    \b
        eval "$(patcher completion bash)"   # ~/.bashrc
        eval "$(patcher completion zsh)"    # ~/.zshrc, after compinit
        patcher completion fish | source    # ~/.config/fish/config.fish
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "patcher", "_PATCHER_COMPLETE").source())
