"""The command's arguments. Each subcommand imports its own work, so that `info` starts quickly."""

import io
import sys
from typing import Annotated

import typer

from napari_brickpool.errors import BrickpoolError

app = typer.Typer(
    help="Browse and preview huge sparse volumes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Folder = Annotated[
    str,
    typer.Argument(help="A sidecar, a lasagna_inputs folder, a dataset root or a cache folder."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Region = Annotated[
    str | None,
    typer.Option(metavar="Z0:Z1,Y0:Y1,X0:X1", help="Half-open voxel ranges; ':' is a whole axis."),
]


@app.command()
def demo(
    screenshot: Annotated[
        str | None, typer.Option(metavar="OUT.png", help="Save a picture of the window, and exit.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Open napari on a synthetic scroll. With no display, save a picture of it."""
    from napari_brickpool.cli import viewing

    viewing.demo(screenshot=screenshot, device=device)


@app.command()
def view(path: Folder, roi: Region = None, device: Device = "auto") -> None:
    """Open napari on the fields in a folder."""
    from napari_brickpool.cli import viewing

    viewing.view(path, roi=roi, device=device)


@app.command()
def info(
    path: Folder, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Check and describe the fields in a folder."""
    from napari_brickpool.cli.info import print_info

    print_info(path, as_json=as_json)


@app.command()
def preview(
    sidecar: Annotated[str, typer.Argument(help="One sidecar.")],
    stat: Annotated[str, typer.Option(help="max, mean, sum, stdev or count.")],
    out: Annotated[str, typer.Option("--out", "-o", help="A .npy, .tif or .png file to write.")],
    axis: Annotated[str, typer.Option(help="z, y or x.")] = "z",
    roi: Region = None,
    raw: Annotated[bool, typer.Option("--raw", help="Stored bytes, not decoded values.")] = False,
    kind: Annotated[
        str | None,
        typer.Option(
            help="Override the guess: normals, gradient_magnitude, signed_distance, scalar."
        ),
    ] = None,
    device: Device = "auto",
    memory: Annotated[str | None, typer.Option(help="A cap on the pool, such as 512MiB.")] = None,
) -> None:
    """Write a statistic along one axis to a file."""
    from napari_brickpool.cli.preview import write_preview

    write_preview(
        sidecar,
        out,
        statistic=stat.strip().lower(),
        axis=axis.strip(),
        roi=roi,
        raw=raw,
        kind=kind,
        device=device,
        memory=memory,
    )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # paths need not suit the console
    try:
        app(prog_name="brickpool")
    except BrickpoolError as error:
        sys.exit(f"Error: {error}")
