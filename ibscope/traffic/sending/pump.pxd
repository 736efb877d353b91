# The C side of system.py.
from libc.errno cimport EAGAIN, EINTR, ENOBUFS, errno
from libc.string cimport memcpy, memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, nanosleep, timespec
from posix.uio cimport iovec

from ibscope.native cimport *
from ibscope.ports.mailbox cimport MSG_DONTWAIT, mmsghdr, sendmmsg
cimport ibscope.capture.constants as record
cimport ibscope.traffic.sending.constants as constants

cdef extern from "<sys/socket.h>" nogil:
    enum: AF_INET, AF_INET6

cdef extern from "<netinet/in.h>" nogil:
    struct in_addr:
        pass
    struct in6_addr:
        pass
    struct sockaddr_in:
        in_addr sin_addr
    struct sockaddr_in6:
        unsigned short sin6_family
        in6_addr sin6_addr

cdef inline i64 clock_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <i64>now.tv_sec * 1_000_000_000 + now.tv_nsec

cdef inline void sleep_ns(i64 nanoseconds) noexcept nogil:
    cdef timespec span
    span.tv_sec = nanoseconds // 1_000_000_000
    span.tv_nsec = nanoseconds % 1_000_000_000
    nanosleep(&span, NULL)

cdef inline Flag is_queue_full(i64 error) noexcept nogil:
    return error == EAGAIN or error == ENOBUFS or error == EINTR

cdef inline i64 send_rows(i64 descriptor, Flag is_ip, Bytes data, Longs table, i64 row, i64 count) noexcept nogil:
    cdef mmsghdr messages[constants.BURST]
    cdef iovec pieces[constants.BURST]
    cdef sockaddr_in6 addresses[constants.BURST]
    cdef Bytes frame
    cdef i64 index
    memset(messages, 0, count * sizeof(mmsghdr))
    for index in range(count):
        frame = data + table[(row + index) * record.WIDTH + record.START]
        pieces[index].iov_base = <void*>frame
        pieces[index].iov_len = table[(row + index) * record.WIDTH + record.CAPTURED]
        messages[index].msg_hdr.msg_iov = &pieces[index]
        messages[index].msg_hdr.msg_iovlen = 1
        if is_ip:
            _destination(frame, &addresses[index])
            messages[index].msg_hdr.msg_name = &addresses[index]
            messages[index].msg_hdr.msg_namelen = sizeof(sockaddr_in6)
    cdef int taken = sendmmsg(descriptor, messages, count, MSG_DONTWAIT)
    return -errno if taken < 0 else taken

cdef inline void _destination(Bytes packet, sockaddr_in6* address) noexcept nogil:
    memset(address, 0, sizeof(sockaddr_in6))
    if packet[0] >> 4 == 6:
        address.sin6_family = AF_INET6
        memcpy(&address.sin6_addr, packet + 24, 16)
    else:
        address.sin6_family = AF_INET
        memcpy(&(<sockaddr_in*>address).sin_addr, packet + 16, 4)
