"""The columns of the tables that the timeline takes and gives. The build turns them into C constants."""

# These are the columns of an event: a command, buffer or completion in a frame.
FRAME = 0
KIND = 1
TAG = 2
VALUE = 3  # a command's protocol above its operation, a buffer's key, or a completion's status
ADDRESS = 4
LENGTH = 5
WIDTH = 6

# These are the values of the KIND column.
COMMAND = 0
BUFFER = 1
COMPLETION = 2

CLOSED_WIDTH = 11  # timeline.COLUMNS
OPERATION_BITS = 24
