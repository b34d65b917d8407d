"""The manual's examples run in the order in which they are printed, and its links resolve."""

import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path
from string import Template

import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.convert.sample.synthetic_scroll import PATCH

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ASSIGNMENT = re.compile(r'(\w+)=\$\(python -c "(.*)"\)')
NOT_RUN = ("make ", "brickpool view ")
"""These install the project, or need a window."""


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [code for stated, code in BLOCK.findall(read(page)) if stated == language]


def follow(page, brickpool):
    """Run a page's Python and commands in order. Return the names that its Python defines.

    A shell line that is not understood fails, so that no example goes untested unnoticed.
    """
    names, variables = {}, {}
    for language, code in BLOCK.findall(read(page)):
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            if assignment := ASSIGNMENT.fullmatch(line):
                with redirect_stdout(io.StringIO()) as printed:
                    exec(assignment[2], {})
                variables[assignment[1]] = printed.getvalue().strip()
            elif (words := shlex.split(line, comments=True)) and not line.startswith(NOT_RUN):
                program, *arguments = (Template(word).substitute(variables) for word in words)
                assert program == "brickpool", line
                status, output = brickpool(*arguments)
                assert status == 0, f"{line}\n{output}"
    return names


def test_the_3d_page_runs(brickpool, tmp_path):
    names = follow("docs/3d.md", brickpool)
    assert (names["brightest"].shape, names["rgba"].shape) == ((600, 600), (600, 600, 4))
    assert (tmp_path / "turn.gif").exists()


def test_the_readme_runs_on_the_sample(brickpool, tmp_path):
    names = follow("README.md", brickpool)
    assert (tmp_path / "mean.png").exists()
    assert len((tmp_path / "ranking.csv").read_text(encoding="utf-8").splitlines()) == 1 + 4
    assert names["stored"].tolist() == [[7]]
    assert names["mean"].shape == (200, 300)
    assert names["mean"].nansum() == 7 * 100 * 200


def test_the_examples_for_images_give_numpys_values(brickpool):
    stack = follow("docs/images.md", brickpool)["stack"]
    assert_array_equal(tifffile.imread("max.tif"), stack.max(0) + 2)
    assert_allclose(tifffile.imread("mean.tif"), stack.sum(0) / (stack > 0).sum(0), 1e-6)


def test_the_packing_examples_run_in_order(brickpool, tmp_path):
    names = follow("docs/packing.md", brickpool)
    with bp.load("scroll/lasagna_inputs/las_grad_mag.ome.zarr.respool_g4") as pool:
        assert (pool.read()[0].cpu().numpy() == names["grad_mag"] * (names["ct"] > 0)).all()
    for sidecar in ("normals", "normals_from_arrays"):
        with bp.load(sidecar) as pool:
            assert bp.Field(pool).kind == "normals"
    assert len(list(tmp_path.glob("cache/lasagna/sha256-*/*_g4"))) == 2
    assert (tmp_path / "band.ome.zarr/0").is_dir()


def test_the_dataset_files_give_the_stated_units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/packing.md", "python")[0], {})
    scroll_file, manifest = blocks("docs/getting-started.md", "json")
    Path("scroll/spiral-scroll.json").write_text(scroll_file)
    Path("scroll/lasagna_inputs/las.lasagna.json").write_text(manifest)
    with bp.load("scroll", field="grad_mag") as pool:
        field = bp.Field(pool)
        assert field.voxel_size_um == pytest.approx((38.4,) * 3)
        voxel = bp.probe(field, (16, 300, 384))
    assert voxel["spacing_um"] == pytest.approx(9600 / voxel["stored"][0])


def prose(page):
    return BLOCK.sub("", read(page))


def anchors(page):
    """Name each heading as GitHub does."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+://)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_reference_names_the_whole_api():
    reference = read("docs/reference.md")
    assert [name for name in bp.__all__ if not re.search(rf"\bbp\.{name}\b", reference)] == []


def test_the_tracing_examples_give_one_patch_in_python_and_by_commands(brickpool):
    names = follow("docs/tracing.md", brickpool)
    for folder in ("patch", "scan_patch"):
        (patch,) = bp.read_surfaces(folder, names["scan"]).values()
        assert_allclose(patch, names["patch"], atol=1e-3)
    assert_allclose(bp.read_umbilicus("axis.json", names["scan"]), names["axis"], atol=0.01)
    values, labels = names["scan"].read(names["box"]).cpu().numpy(), names["labels"]
    assert values[labels == 2].mean() > values[labels == 1].mean() + 40


def test_the_tutorials_code_hands_over_the_planted_patch(brickpool):
    names = follow("docs/tutorial.md", brickpool)
    assert all(side.start <= names[n] < side.stop for n, side in zip("zyx", PATCH, strict=True))
    read = bp.read_points("worst.json", names["a"])
    assert read["zyx"].tolist() == [[names[axis] for axis in "zyx"]]
