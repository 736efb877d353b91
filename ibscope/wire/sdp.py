"""The Sockets Direct Protocol."""

SERVICE_SPACE = 1  # SDP's service ID has this value above the port.
HELLO, HELLO_ACK, DISCONNECT, READ_DONE, RESIZE, RESIZE_ACK = 0, 1, 2, 6, 11, 12
SOURCE_AVAILABLE, DATA = 0xFE, 0xFF
MESSAGES = {
    HELLO: "Hello",
    HELLO_ACK: "HelloAck",
    DISCONNECT: "DisConn",
    3: "AbortConn",
    4: "SendSm",
    5: "RdmaWrCompl",
    READ_DONE: "RdmaRdCompl",
    7: "ModeChange",
    8: "SrcAvailCancel",
    9: "SinkAvailCancel",
    10: "SinkCancelAck",
    RESIZE: "ChRcvBuf",
    RESIZE_ACK: "ChRcvBufAck",
    13: "SuspComm",
    14: "SuspCommAck",
    0xFD: "SinkAvail",
    SOURCE_AVAILABLE: "SrcAvail",
    DATA: "Data",
}
