"""Quads: four voxels of one pixel in a 32-bit word, which one instruction can sum or square.

Byte by byte, the arithmetic of a reduction would be slower than the card's memory.
"""

import triton
import triton.language as tl

DEEPEST_STEP = tl.constexpr(32)
ONES = tl.constexpr(0x01010101)
_LOW_BITS, _HIGH_BITS = tl.constexpr(0x7F7F7F7F), tl.constexpr(0x80808080)
_TWO_TO_THE_23 = tl.constexpr(0x4B000000)
"""The bits of the float 2²³, whose lowest byte counts in ones."""


@triton.jit
def dot(first: tl.tensor, second: tl.tensor, addend: tl.tensor) -> tl.tensor:
    """Multiply the four bytes of two words in pairs, and add the products to `addend`."""
    operands = [first, tl.cast(second, tl.uint32), addend]
    return tl.inline_asm_elementwise(
        "dp4a.u32.u32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, True, 1
    )


@triton.jit
def _pick(first: tl.tensor, second: tl.tensor, CHOICE: tl.constexpr) -> tl.tensor:
    """Build a word from two. Each hex digit of CHOICE selects one of their eight bytes."""
    operands = [first, tl.cast(second, tl.uint32), tl.cast(CHOICE, tl.uint32)]
    return tl.inline_asm_elementwise(
        "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", operands, tl.uint32, True, 1
    )


@triton.jit
def rough(INSTRUCTION: tl.constexpr, value: tl.tensor) -> tl.tensor:
    """Take a reciprocal or a root in one instruction, accurate to the last bit or two."""
    return tl.inline_asm_elementwise(
        INSTRUCTION + ".approx.ftz.f32 $0, $1;", "=f,f", [value], tl.float32, True, 1
    )


@triton.jit
def has_data(quads: tl.tensor) -> tl.tensor:
    """Give a word with 1 in each byte that is not 0 in `quads`."""
    return ((((quads & _LOW_BITS) + _LOW_BITS) | quads) & _HIGH_BITS) >> 7


@triton.jit
def largest(quads: tl.tensor, so_far: tl.tensor) -> tl.tensor:
    """Give a word whose top byte is the largest of a quad's bytes and the top byte of `so_far`."""
    for byte in tl.static_range(4):
        so_far = tl.maximum(so_far, quads << 8 * byte)
    return so_far


@triton.jit
def as_float(quads: tl.tensor, BYTE: tl.constexpr, ZERO: tl.constexpr) -> tl.tensor:
    """Convert one byte minus ZERO to float, without the GPU's slow conversion instruction."""
    return _pick(quads, _TWO_TO_THE_23, 0x7440 + BYTE).to(tl.float32, bitcast=True) - (2**23 + ZERO)


@triton.jit
def load(
    brick: tl.tensor,
    corner: tl.tuple,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    TILE: tl.constexpr,
    WORDS: tl.constexpr,
) -> tl.tensor:
    """Load a tile of (run, pixels) quads, from the depth and pixel `corner` of one brick.

    Its axes are depth, row and column. WORDS says that its contiguous side is a multiple of four.
    """
    first, first_pixel = corner
    RUN: tl.constexpr = TILE[0]
    PIXELS: tl.constexpr = TILE[1]
    PLANE: tl.constexpr = BRICK[1] * BRICK[2]
    # Usual bricks need no masks, and then many more loads can be under way.
    EVEN: tl.constexpr = PLANE % PIXELS == 0 and BRICK[0] % DEEPEST_STEP == 0
    run = tl.arange(0, RUN)[:, None]
    pixel = first_pixel + tl.arange(0, PIXELS)[None, :]
    words = brick.to(tl.pointer_type(tl.uint32))

    if WORDS and STRIDES[0] == 1:  # the words are quads already
        word = first // (4 * RUN) * RUN + run
        inside = (pixel < PLANE) & (word < BRICK[0] // 4) | EVEN
        return tl.load(words + pixel * (BRICK[0] // 4) + word, mask=inside, other=0)

    elif WORDS:  # each word holds four pixels: take four depths, and transpose
        ROW: tl.constexpr = BRICK[2] // 4
        group = first_pixel // PIXELS * (PIXELS // 4) + tl.arange(0, PIXELS // 4)[None, :]
        words += group // ROW * (STRIDES[1] // 4) + group % ROW
        planes = ()
        for byte in tl.static_range(4):
            depth = first + byte * RUN + run
            inside = (group < PLANE // 4) & (depth < BRICK[0]) | EVEN
            planes += (tl.load(words + depth * (STRIDES[0] // 4), mask=inside, other=0),)
        front_left, back_left = _pick(*planes[:2], 0x5140), _pick(*planes[2:], 0x5140)
        front_right, back_right = _pick(*planes[:2], 0x7362), _pick(*planes[2:], 0x7362)
        front, back = tl.join(front_left, front_right), tl.join(back_left, back_right)
        return tl.join(_pick(front, back, 0x5410), _pick(front, back, 0x7632)).reshape(TILE)

    else:
        voxels = brick + pixel // BRICK[2] * STRIDES[1] + pixel % BRICK[2] * STRIDES[2]
        quads = tl.zeros(TILE, tl.uint32)
        for byte in tl.static_range(4):
            depth = first + byte * RUN + run
            inside = (pixel < PLANE) & (depth < BRICK[0])
            voxel = tl.load(voxels + depth * STRIDES[0], mask=inside, other=0)
            quads |= voxel.to(tl.uint32) << 8 * byte
        return quads


@triton.jit
def picked(
    picks: tl.tensor, first: tl.tensor, count: tl.tensor, RUN: tl.constexpr, AS_STORED: tl.constexpr
) -> tl.tensor:
    """Make a tile's byte mask: 255 where its slice, from `first` on, is set in `picks[:count]`."""
    run = tl.arange(0, RUN)[:, None]
    flags = tl.zeros((RUN, 1), tl.uint32)
    for byte in tl.static_range(4):
        at = first + (4 * run + byte if AS_STORED else byte * RUN + run)
        flags |= (
            tl.load(picks + at, mask=(at >= 0) & (at < count), other=0).to(tl.uint32) << 8 * byte
        )
    return flags * 255


@triton.jit
def before(depth: tl.tensor, RUN: tl.constexpr, AS_STORED: tl.constexpr) -> tl.tensor:
    """Make a tile's byte mask: 255 where a byte lies less than `depth` deep in the tile."""
    run = tl.arange(0, RUN)[:, None]
    count = depth - 4 * run if AS_STORED else (depth - run + RUN - 1) // RUN
    half = tl.minimum(tl.maximum(count, 0), 4) * 4  # a shift by all 32 bits would be undefined
    return ((1 << half << half) - 1).to(tl.uint32)
