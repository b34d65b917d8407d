"""The command's arguments. Each subcommand imports its own work, so that `info` starts quickly."""

import io
import sys
from typing import Annotated, Any

import typer

from napari_brickpool.core.errors import BrickpoolError, spelt_as_flags
from napari_brickpool.core.version import VERSION
from napari_brickpool.model.solving import BETA, Scales

app = typer.Typer(
    help="Browse and preview huge volumes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_FOLDER = (
    "A TIFF, a folder of TIFF planes or a .npy file. Or a Zarr store, a sidecar or a folder of "
    "them, by its path or its http(s):// or s3:// address."
)
Folder = Annotated[str, typer.Argument(help=_FOLDER)]
FolderOrServer = Annotated[
    str,
    typer.Argument(help=f"{_FOLDER} Or the address that `serve` prints, or ssh://HOST/PATH."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Region = Annotated[
    str | None,
    typer.Option(
        metavar="Z0:Z1,Y0:Y1,X0:X1",
        help="Voxel ranges with the end excluded, as in 1000:2000,:,: or 'z 1000:2000'. On a "
        "dataset's folder they count the normals' voxels.",
    ),
]
FitZ = Annotated[
    str | None, typer.Option(metavar="LO:HI", help="The z range in fit-frame voxels instead.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Memory = Annotated[
    str | None, typer.Option(help="A cap, such as 6GiB, 50% or auto. What does not fit is paged.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work.")
]
Where = Annotated[
    str | None, typer.Option(metavar="PATH", help="Skip the voxels where this has no data.")
]
WhereField = Annotated[
    str | None, typer.Option(help="The mask's field, in --where or else in the same folder.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace existing sidecars.")]
ForceExport = Annotated[
    bool, typer.Option("--force", help="Also replace files that are no earlier export.")
]
Mask = Annotated[
    str | None, typer.Option(metavar="CT", help="A volume whose zeros mask the field out.")
]
NoData = Annotated[
    str,
    typer.Option(
        metavar="NUMBER|none|auto",
        help="The number that means no data. auto is 0 for byte sidecars and scroll fields.",
    ),
]
Kind = Annotated[
    str | None,
    typer.Option(help="Override the guess: normals, gradient_magnitude, signed_distance, scalar."),
]
Field = Annotated[
    str | None, typer.Option(help="Which of a folder's fields: normals, grad_mag, surf_sdt.")
]
Time = Annotated[int | None, typer.Option("--t", help="Which time point of a series, from 0.")]
Dtype = Annotated[
    str | None, typer.Option(metavar="float32", help="Allow rounding values to float32.")
]
Normals = Annotated[str, typer.Argument(help="A sidecar of normals, or a dataset that has them.")]
WhichNormals = Annotated[str, typer.Option(help="Which normals, if there are several.")]
Frame = Annotated[
    str,
    typer.Option(
        help="What positions and files count in: fit, base, pool, um, or units to a pool voxel. "
        "auto is fit if the dataset gives that scale, and else pool."
    ),
]
ForceFile = Annotated[bool, typer.Option("--force", help="Replace an existing one.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"brickpool {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    screenshot: Annotated[
        str | None, typer.Option(metavar="OUT.png", help="Save a picture of the window, and exit.")
    ] = None,
    device: Device = "auto",
    force: ForceExport = False,
) -> None:
    """Open napari on a synthetic scroll. With no display, save a picture of it."""
    from napari_brickpool.cli import viewing

    viewing.demo(screenshot=screenshot, device=device, force=force)


@app.command()
def view(
    path: FolderOrServer,
    roi: Region = None,
    fit_z: FitZ = None,
    device: Device = "auto",
    memory: Memory = None,
    ct: Annotated[str | None, typer.Option(help="A CT scan to lay under the fields.")] = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
) -> None:
    """Open napari on the fields in a folder, or on a saved .brickpool.json workspace."""
    from napari_brickpool.cli import viewing

    reading = {"no_data": no_data, "t": t, "dtype": dtype}
    viewing.view(path, reading, roi=roi, fit_z=fit_z, device=device, memory=memory, ct=ct)


@app.command()
def serve(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH...", help="What clients may read. The first is loaded at once."
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    device: Device = "auto",
    memory: Memory = None,
    over_ssh: Annotated[bool, typer.Option("--over-ssh", hidden=True)] = False,
) -> None:
    """Keep fields loaded here for viewers on other machines, and print the address to open."""
    from napari_brickpool.cli import serving

    if over_ssh:
        serving.serve_over_ssh(port)
    else:
        serving.serve(paths or [], port=port, device=device, memory=memory)


@app.command()
def info(
    path: FolderOrServer, roi: Region = None, fit_z: FitZ = None, as_json: Json = False
) -> None:
    """Describe the fields in a folder, and the memory that a region needs."""
    from napari_brickpool.cli.info import print_info

    print_info(path, roi=roi, fit_z=fit_z, as_json=as_json)


@app.command()
def preview(
    path: FolderOrServer,
    stat: Annotated[
        str,
        typer.Option(
            help="max, min, mean, sum, stdev, count, brightest or radiograph; or several, as "
            "max,mean."
        ),
    ],
    out: Annotated[
        str, typer.Option("--out", "-o", help="A .npy, .tif, .png or CSR .npz file to write.")
    ],
    axis: Annotated[str, typer.Option(help="z, y or x, or a movie's t.")] = "z",
    roi: Region = None,
    fit_z: FitZ = None,
    slices: Annotated[
        str | None, typer.Option(help="Only these along the axis: 0:500:4, or 3,7,20-40.")
    ] = None,
    offset: Annotated[
        str | None, typer.Option(metavar="FILE", help="A map, or a stack of maps, to subtract.")
    ] = None,
    cells: Annotated[
        str | None, typer.Option(help="Each slice's map in that stack: a list, or a file of one.")
    ] = None,
    mu: Annotated[
        float | None, typer.Option(help="A radiograph is exp(-mu x sum). By default it is fitted.")
    ] = None,
    where: Where = None,
    where_field: WhereField = None,
    raw: Annotated[bool, typer.Option("--raw", help="Stored numbers, not decoded values.")] = False,
    kind: Kind = None,
    scale: Annotated[
        float | None, typer.Option(help="Override the calibration: one stored step in --unit.")
    ] = None,
    unit: Annotated[str | None, typer.Option(help="The unit of --scale.")] = None,
    device: Device = "auto",
    memory: Memory = None,
    field: Field = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    scheduler: Scheduler = None,
    force: ForceExport = False,
) -> None:
    """Write statistics along one axis to files."""
    given = dict(locals())
    from napari_brickpool.cli.preview import Arguments, write_preview

    write_preview(Arguments(**given))


@app.command()
def check_surfaces(
    path: Folder,
    surfaces: Annotated[list[str], typer.Argument(help="tifxyz surfaces, or folders of them.")],
    out: Annotated[str | None, typer.Option("--out", "-o", help="A .csv file to write.")] = None,
    frame: Annotated[
        str, typer.Option(help="What they count in: fit, base, pool, um, or units to a pool voxel.")
    ] = "fit",
    field: WhichNormals = "normals",
    where: Where = None,
    where_field: WhereField = None,
    device: Device = "auto",
    memory: Memory = None,
    force: ForceExport = False,
) -> None:
    """Rank surfaces by their angle to the stored normals, the worst 90th percentile first."""
    given = dict(locals())
    from napari_brickpool.cli import surfaces as checking

    checking.check_surfaces(checking.Arguments(**given))


@app.command()
def compare(
    a: Annotated[
        str, typer.Argument(help="The first run: any path or address that preview takes.")
    ],
    b: Annotated[str, typer.Argument(help="The second run, of the same shape.")],
    out: Annotated[str | None, typer.Option("--out", "-o", help="A .csv file to write.")] = None,
    field: Field = None,
    count: Annotated[int, typer.Option(min=1, help="The most places to list.")] = 20,
    roi: Region = None,
    fit_z: FitZ = None,
    kind: Kind = None,
    device: Device = "auto",
    memory: Memory = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    force: ForceExport = False,
) -> None:
    """List the places where two runs differ most: by b - a, or by the angle between normals."""
    given = dict(locals())
    from napari_brickpool.cli import comparing

    comparing.compare(comparing.Arguments(**given))


@app.command()
def normals(
    scan: Folder,
    out: Annotated[str, typer.Option("--out", "-o", help="The sidecar to write.")],
    sigma: Annotated[
        float, typer.Option(help="The blur before gradients are taken.")
    ] = Scales.sigma,
    rho: Annotated[
        float, typer.Option(help="The radius over which they are averaged.")
    ] = Scales.rho,
    least_coherence: Annotated[
        float, typer.Option(help="Directions that are less clear than this are no data.")
    ] = Scales.least_coherence,
    coherence: Annotated[
        str | None, typer.Option(metavar="OUT", help="A second sidecar, for the coherence.")
    ] = None,
    roi: Region = None,
    field: Field = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    device: Device = "auto",
    memory: Memory = None,
    force: Force = False,
) -> None:
    """Estimate the normals of a scan, and write them as a sidecar for the fitter."""
    from napari_brickpool.cli import solving

    run, scales = solving.Run(out, device, memory, force), Scales(sigma, rho, least_coherence)
    solving.normals(run, solving.Scan(scan, field, roi, no_data, t, dtype), scales, coherence)


@app.command()
def umbilicus(
    path: Normals,
    out: Annotated[str, typer.Option("--out", "-o", help="A .json file to write.")],
    roi: Region = None,
    field: WhichNormals = "normals",
    frame: Frame = "auto",
    device: Device = "auto",
    memory: Memory = None,
    force: ForceFile = False,
) -> None:
    """Find the scroll's axis from its normals, and write it for the fitter."""
    from napari_brickpool.cli import solving

    solving.umbilicus(solving.Run(out, device, memory, force), path, field, roi, frame)


@app.command()
def trace(
    path: Normals,
    point: Annotated[
        list[str], typer.Option(metavar="X,Y,Z", help="On the sheet. Further ones are corrections.")
    ],
    out: Annotated[str, typer.Option("--out", "-o", help="A tifxyz folder to write.")],
    size: Annotated[float, typer.Option(help="The patch's side, in the normals' voxels.")] = 128,
    step: Annotated[float, typer.Option(help="Voxels from one vertex to the next.")] = 4,
    scan: Annotated[
        str | None, typer.Option(metavar="PATH", help="A scan or signed distance to snap to.")
    ] = None,
    scan_field: Annotated[
        str | None, typer.Option(help="Its field, in --scan or else beside the normals.")
    ] = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    field: WhichNormals = "normals",
    frame: Frame = "auto",
    device: Device = "auto",
    memory: Memory = None,
    force: ForceFile = False,
) -> None:
    """Grow a patch along the sheet through a point, and write it as tifxyz."""
    from napari_brickpool.cli import solving

    run = solving.Run(out, device, memory, force)
    given = solving.Scan(scan or path, scan_field, None, no_data, t, dtype)
    solving.trace(run, path, field, given if scan or scan_field else None, point, size, step, frame)


@app.command()
def label(
    scan: Folder,
    seeds: Annotated[str, typer.Argument(help="A volume of labels, with 0 for unknown.")],
    out: Annotated[str, typer.Option("--out", "-o", help="A .tif or .npy file to write.")],
    beta: Annotated[float, typer.Option(help="How hard it is to cross an edge.")] = BETA,
    normals: Annotated[
        str | None, typer.Option(metavar="PATH", help="With these, favour steps along the sheets.")
    ] = None,
    probabilities: Annotated[
        str | None, typer.Option(metavar="OUT", help="A second file, for each label's probability.")
    ] = None,
    roi: Region = None,
    field: Field = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    device: Device = "auto",
    memory: Memory = None,
    force: ForceExport = False,
) -> None:
    """Spread a few seeds over a region, by a random walker."""
    from napari_brickpool.cli import solving

    run = solving.Run(out, device, memory, force)
    given = solving.Scan(scan, field, roi, no_data, t, dtype)
    solving.label(run, given, seeds, beta, normals, probabilities)


@app.command()
def unroll(
    path: Folder,
    umbilicus: Annotated[str, typer.Argument(help="The file of the scroll's axis.")],
    out: Annotated[str, typer.Option("--out", "-o", help="A .npy, .tif or .png file to write.")],
    z: Annotated[
        int | None, typer.Option("--z", help="Angle against radius, on this plane.")
    ] = None,
    radius: Annotated[float | None, typer.Option(help="Angle against z, at this radius.")] = None,
    rounded: Annotated[
        bool, typer.Option("--rounded", help="Unroll along ellipses that fit the sheets.")
    ] = False,
    step: Annotated[float, typer.Option(help="Voxels from one pixel to the next.")] = 1,
    field: Field = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    frame: Frame = "auto",
    device: Device = "auto",
    memory: Memory = None,
    force: ForceExport = False,
) -> None:
    """Unroll a field around an umbilicus. --z and --radius count the field's voxels."""
    from napari_brickpool.cli import solving

    run = solving.Run(out, device, memory, force)
    given = solving.Scan(path, field, None, no_data, t, dtype)
    solving.unroll(run, given, umbilicus, (z, radius), step, frame, rounded)


@app.command()
def pack(
    sources: Annotated[
        list[str],
        typer.Argument(
            help="A dataset folder or manifest. Or, for the channels of one sidecar: Zarr arrays "
            "or stores, TIFF stacks, .npy files."
        ),
    ],
    out: Annotated[
        str | None,
        typer.Option(
            "--out", "-o", help="The sidecar. For a dataset a folder, by default its own."
        ),
    ] = None,
    brick: Annotated[str | None, typer.Option(metavar="N|Z,Y,X", help="32 by default.")] = None,
    roi: Region = None,
    mask: Mask = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="LO:HI", help="Pack into bytes, of which 1 and 255 stand for these."),
    ] = None,
    no_data: NoData = "auto",
    t: Time = None,
    dtype: Dtype = None,
    level: Annotated[str | None, typer.Option(help="A level's path, such as 4.")] = None,
    name: Annotated[
        list[str] | None, typer.Option(help="Once for each channel: nx, ny, grad_mag, surf_sdt…")
    ] = None,
    field: Annotated[
        list[str] | None, typer.Option(help="Only this field of a dataset, such as normals.")
    ] = None,
    layout: Annotated[str, typer.Option(help="usual, or cache for the fitter's cache.")] = "usual",
    force: Force = False,
    scheduler: Scheduler = None,
) -> None:
    """Pack volumes into sidecars."""
    given: dict[str, Any] = dict(locals(), names=name or None, fields=field or None)
    from napari_brickpool.cli.converting import run_pack
    from napari_brickpool.convert.pack.planning import PackRequest

    del given["name"], given["field"], given["scheduler"]
    run_pack(PackRequest(**given), scheduler)


@app.command()
def fetch(
    address: Annotated[
        str, typer.Argument(help="An http(s):// or s3:// address of a sidecar, store or dataset.")
    ],
    out: Annotated[str, typer.Option("--out", "-o", help="The sidecar. For a dataset a folder.")],
    roi: Region = None,
    fit_z: FitZ = None,
    field: Annotated[
        list[str] | None, typer.Option(help="Only this field. By default all but surf_sdt.")
    ] = None,
    force: Force = False,
) -> None:
    """Download a region as local sidecars. Run it again to resume."""
    from napari_brickpool.cli.converting import run_fetch

    run_fetch(address, out, roi=roi, fit_z=fit_z, names=field or [], force=force)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all of it.")] = False,
    as_json: Json = False,
) -> None:
    """List what the disk cache keeps of remote data."""
    from napari_brickpool.cli.converting import run_cache

    run_cache(clear=clear, as_json=as_json)


@app.command()
def unpack(
    sidecar: Annotated[str, typer.Argument(help="A sidecar, or a folder of them.")],
    out: Annotated[str, typer.Option("--out", "-o", help="A new store, such as band.ome.zarr.")],
    roi: Region = None,
    fit_z: FitZ = None,
    levels: Annotated[int | None, typer.Option(help="By default down to 64 voxels.")] = None,
    field: Annotated[str | None, typer.Option(help="Which of a folder's fields.")] = None,
) -> None:
    """Write a region of a sidecar as multiscale OME-Zarr."""
    from napari_brickpool.cli.converting import run_unpack

    run_unpack(sidecar, out, roi, fit_z, levels, field)


@app.command()
def verify(
    path: Folder,
    full: Annotated[
        bool, typer.Option("--full", help="Compare all of the source, not a sample.")
    ] = False,
    source: Annotated[
        list[str] | None, typer.Option(help="Where a source is now. Once for each, in order.")
    ] = None,
    mask: Mask = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Read every brick, and name those at fault."""
    from napari_brickpool.cli.converting import run_verify
    from napari_brickpool.model.queries.sidecars import Verify

    run_verify(Verify(path, full, tuple(source or ()), mask), strict=strict, as_json=as_json)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # paths need not suit the console
    try:
        with spelt_as_flags():
            app(prog_name="brickpool")
    except BrickpoolError as error:
        sys.exit(f"Error: {error}")
