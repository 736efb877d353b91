"""Constants of the template loop. The build turns them into C constants."""

FIRST = 0
MIDDLE = 1
LAST = 2
ONLY = 3
POSITIONS = 4

MEMORY_SLOTS = 16  # messages go to so many places in turn
LARGEST_FRAME = 4352
