"""`plainserve render`: checks manifests and prints their objects. These are its arguments."""

from typing import Annotated

import typer

from plainserve_cli import terminal
from plainserve_cli.exits import Exit
from plainserve_cli.files.source import MAX_MEBIBYTES

_FILES_HELP = f"YAML or JSON files of at most {MAX_MEBIBYTES} MiB each; - is standard input."


def render(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=_FILES_HELP)],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace of manifests that name none.")
    ] = "default",
    scheduler: Annotated[
        str,
        typer.Option(help="The scheduler of models that name none. With Volcano, pass volcano."),
    ] = "default-scheduler",
    helper_image: Annotated[
        str, typer.Option(help="As on the booster: plainserve's own image.", show_default=False)
    ] = "",
    helper_pull_secret: Annotated[
        str, typer.Option(help="As on the booster: for the helper image.", show_default=False)
    ] = "",
    downloader_image: Annotated[
        str, typer.Option(help="As on the booster, and with its default.", show_default=False)
    ] = "",
    runtime_image: Annotated[
        str, typer.Option(help="As on the booster: adds Kthena's sidecar.", show_default=False)
    ] = "",
    ipv6: Annotated[
        bool, typer.Option("--ipv6", help="As on the booster: engines listen on IPv6.")
    ] = False,
    max_pods: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The most pods that one ModelServing may ask for, as on the serving service.",
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the errors.")] = False,
) -> None:
    """Check ModelBoosters and ModelServings with no cluster, and print what they would become."""
    from plainserve.validation import formats
    from plainserve_booster.public import Images
    from plainserve_cli.commands.render.run import Run
    from plainserve_cli.files.preview import Settings
    from plainserve_serving.public import DEFAULT_MAX_PODS

    image = formats.Format(r"[!-~]*", 1024, "an image, with no white space")
    for flag, value, form in (
        ("--namespace", namespace, formats.DNS_LABEL),
        ("--scheduler", scheduler, formats.OBJECT_NAME),
        ("--helper-image", helper_image, image),
        ("--helper-pull-secret", helper_pull_secret or "none", formats.OBJECT_NAME),
        ("--downloader-image", downloader_image, image),
        ("--runtime-image", runtime_image, image),
    ):
        if not form.fits(value):
            terminal.fail("render", f"{flag} must be {form.in_words}", Exit.USAGE)
    images = Images.from_flags(
        downloader_image, runtime_image, helper_image, helper_pull_secret, ipv6=ipv6
    )
    run = Run(Settings(images, scheduler, max_pods or DEFAULT_MAX_PODS, namespace), quiet=quiet)
    try:
        for name in files:
            run.render_file(name)
        run.finish()
    except BrokenPipeError:
        raise  # typer ends quietly when a reader such as head has had enough
    except OSError as error:
        terminal.fail("render", f"cannot write the output: {error.strerror}")
    if run.errors:
        raise typer.Exit(1)
