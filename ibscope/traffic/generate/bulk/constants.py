"""Constants of the models. The build turns them into C constants."""

# The operations that the models know, and their numbers. Those from READ on fetch, and the last are atomic.
OPERATIONS = ("write", "write-imm", "send", "send-imm", "send-inv", "read", "fetch-add", "compare-swap")
WRITE, WRITE_IMM, SEND, SEND_IMM, SEND_INV, READ, FETCH_ADD, COMPARE_SWAP = range(len(OPERATIONS))

ATOMIC_SIZE = 8
LARGEST_FRAME = 1 << 16
MOST_STEPS = 1 << 16  # The compiled loop returns after so many, so that Ctrl-C is noticed.
