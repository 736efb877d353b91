"""Constants of the template loop. The build turns them into C constants."""

FIRST = 0
MIDDLE = 1
LAST = 2
ONLY = 3
POSITIONS = 4

LARGEST_FRAME = 4352
