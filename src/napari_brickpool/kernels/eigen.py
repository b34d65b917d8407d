"""Find the leading eigenvector of a mean of n nᵀ.

The code uses only operators, so that torch runs it, and numba and Triton compile it unchanged.
"""

from typing import Any

SQUARINGS = 16
"""This many squarings converge however close the two largest eigenvalues are."""
QUICK_SQUARINGS = 5
"""This many come within 0.2° once the largest eigenvalue leads by a fifth."""


# The annotations are quoted because Triton would try to evaluate them.
def leading_axis(
    xx: "Any", yy: "Any", xy: "Any", xz: "Any", yz: "Any", squarings: "int", one: "Any" = 1
) -> "tuple[Any, ...]":
    """Give its z, y, x (unnormalised, largest one positive) and 1 - λ. The trace must be 1.

    numba stays in float32 only if `one` is of that type.
    """
    zz = one - xx - yy
    # Squaring again and again leaves v vᵀ. Unlike the closed form, this has no degenerate case.
    mxx, myy, mzz, mxy, mxz, myz = xx, yy, zz, xy, xz, yz
    for _ in range(squarings):
        sxx = mxx * mxx + mxy * mxy + mxz * mxz
        syy = mxy * mxy + myy * myy + myz * myz
        szz = mxz * mxz + myz * myz + mzz * mzz
        sxy = mxx * mxy + mxy * myy + mxz * myz
        sxz = mxx * mxz + mxy * myz + mxz * mzz
        syz = mxy * mxz + myy * myz + myz * mzz
        scale = one / (sxx + syy + szz)
        mxx, myy, mzz = sxx * scale, syy * scale, szz * scale
        mxy, mxz, myz = sxy * scale, sxz * scale, syz * scale
    # Each column is v times one of its components: take that of the largest.
    use_z = (mzz >= myy) & (mzz >= mxx)
    use_y = (myy > mzz) & (myy >= mxx)
    use_x = (mxx > mzz) & (mxx > myy)
    z = mzz * use_z + myz * use_y + mxz * use_x
    y = myz * use_z + myy * use_y + mxy * use_x
    x = mxz * use_z + mxy * use_y + mxx * use_x
    mixed = xy * x * y + xz * x * z + yz * y * z
    eigenvalue = (xx * x * x + yy * y * y + zz * z * z + mixed + mixed) / (x * x + y * y + z * z)
    return z, y, x, one - eigenvalue


def squared_gap(
    xx: "Any", yy: "Any", xy: "Any", xz: "Any", yz: "Any", rest: "Any", one: "Any" = 1
) -> "Any":
    """Give (λ2 - λ3)², from `rest` = 1 - λ1 and from the sum of all squared eigenvalues."""
    zz, mixed = one - xx - yy, xy * xy + xz * xz + yz * yz
    others = xx * xx + yy * yy + zz * zz + mixed + mixed - (one - rest) * (one - rest)
    return others + others - rest * rest
