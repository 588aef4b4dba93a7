"""The format of a record.

Every number has an address in one array of values, and is written once. A step is five integers:
its kind, the address `out` of its result, and `a`, `b` and `c`. A kind from zero up is that
operation of the table, on the single numbers at `a`, `b` and `c`. Longer descriptions are in an
array of details.
"""

from struct import Struct

#: An elementwise expression of `b` elements, described from detail `a`. Its slopes go to `c`.
REGION = -1
#: The same, but its forward pass is shared among threads.
THREADED = -2
#: Add `b` elements into `c` sums. From detail `a`: the elements' walk, then their targets'.
SCATTER = -3
#: A product of matrices. From detail `a`: m, k, n, and a `Matrix` for each factor.
PRODUCT = -4
#: Look up the `b` indices at `c`. From detail `a`: the table's address and length, and 1 if it
#: needs a derivative.
TAKE = -5
#: Find the `b` values at `c`. From detail `a`: the table's address and length, and 1 for "right".
SEARCH = -6
#: The running sums of `b` rows of length `c` at `a`.
RUNNING_SUM = -7
#: The largest of each of `b` rows of length `c` at `a`, followed by their places.
LARGEST = -8
#: The Fourier transform of `b` real parts at `a`, and the imaginary parts that follow them. Its
#: plan is at `c`.
FOURIER = -9
#: Leave the record to make its call number `a`.
CALL = -10
#: Nothing: the step was fused into a later one.
SKIP = -11
#: The guards. The record holds only while `out` is nonzero exactly if `a` is; while the `b` values
#: at `out` are those at `a`; while `out` is finite.
BRANCH, SAME, FINITE = -12, -13, -14

pack_step = Struct("5i").pack
STEP_BYTES = 20

#: (source, offset, columns, down, across): element i is at
#: offset + down * (i // columns) + across * (i % columns), in the values or in the user's array of
#: that number. If the source is LISTED, the addresses are in the details, from `offset`.
Walk = tuple[int, int, int, int, int]
VALUES, LISTED = -1, -2
WALK_WORDS = 5

#: (source, offset, down, across, 1 if it needs a derivative).
Matrix = tuple[int, int, int, int, int]

# A region's details begin with these counts. There follow two words for each output (the operand
# that it is the slope for, and how it is kept), the literals, the interpreter's instructions, a
# walk for each operand that varies, and the address of each that does not.
OUTPUTS, ROWS, UNIFORMS, LITERALS, WORDS, VARYING_WORDS, REGISTERS, HEADER = range(8)
#: An output is kept whole, or summed, or is the same for all elements and kept once.
WHOLE, SUMMED, ONCE = range(3)

#: The elements that a region computes at a time. Its registers then stay in the fastest cache.
BLOCK = 224
