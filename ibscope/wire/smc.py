"""Shared Memory Communications, from Linux's net/smc."""

EYE_CATCHERS = (bytes.fromhex("e2d4c3d9"), bytes.fromhex("e2d4c3c4"))  # SMCR and SMCD, in EBCDIC
PROPOSAL, ACCEPT, CONFIRM, DECLINE = 1, 2, 3, 4
CLC_MESSAGES = {PROPOSAL: "Proposal", ACCEPT: "Accept", CONFIRM: "Confirm", DECLINE: "Decline"}
OVER_RDMA = 0
TYPES = {OVER_RDMA: "SMC-R", 1: "SMC-D", 2: "Neither", 3: "Both"}
MTUS = {code: str(128 << code) for code in range(1, 6)}

MESSAGE_SIZE = 44
CONFIRM_LINK, ADD_LINK, DELETE_LINK, CONFIRM_KEY, TEST_LINK, CDC = 1, 2, 4, 6, 7, 0xFE
VERSION_2 = 0x20  # A bit in an LLC message's type.
LLC_MESSAGES = {
    CONFIRM_LINK: "Confirm Link",
    ADD_LINK: "Add Link",
    3: "Add Link Continuation",
    DELETE_LINK: "Delete Link",
    5: "Request Add Link",
    CONFIRM_KEY: "Confirm RKey",
    TEST_LINK: "Test Link",
    8: "Confirm RKey Continuation",
    9: "Delete RKey",
}
DELETIONS = {
    0x010000: "Path lost",
    0x020000: "Ended by the operator",
    0x030000: "Ended by the program",
    0x040000: "Protocol violation",
    0x050000: "Asymmetric link not needed",
    0x100000: "Unknown link",
    0x200000: "Unknown link group",
}
DECLINES = {  # Linux's; other systems have their own
    0x01010000: "Out of memory",
    0x02010000: "Confirm Link timed out",
    0x02020000: "Add Link timed out",
    0x03000000: "Configuration error",
    0x03010000: "Peer did not ask for SMC",
    0x03020000: "IPsec in use",
    0x03030000: "No SMC device",
    0x03030001: "No SMC-D device",
    0x03030002: "No SMC-R device",
    0x03040000: "SMC types differ",
    0x03070000: "IP subnets differ",
    0x030A0000: "No active link",
    0x030B0000: "Server's link not found",
    0x030C0000: "Versions differ",
    0x030E0000: "No route to the peer",
    0x04000000: "Out of step",
    0x09990000: "Internal error",
}
