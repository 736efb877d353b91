from libc.errno cimport errno
from libc.string cimport memset
from posix.uio cimport iovec

from ibscope.native cimport *

cdef extern from "<sys/socket.h>" nogil:
    enum: MSG_DONTWAIT
    struct msghdr:
        void* msg_name
        unsigned int msg_namelen
        iovec* msg_iov
        size_t msg_iovlen
    struct mmsghdr:
        msghdr msg_hdr
        unsigned int msg_len
    int sendmmsg(int descriptor, mmsghdr* messages, unsigned int count, int flags)
    int recvmmsg(int descriptor, mmsghdr* messages, unsigned int count, int flags, void* timeout)

cdef inline list receive_many(object sock, bytearray room, i64 slot):
    cdef mmsghdr messages[64]
    cdef iovec pieces[64]
    cdef char* data = room
    cdef int index, count = min(len(room) // slot, 64)
    memset(messages, 0, sizeof(messages))
    for index in range(count):
        pieces[index].iov_base, pieces[index].iov_len = data + index * slot, slot
        messages[index].msg_hdr.msg_iov, messages[index].msg_hdr.msg_iovlen = &pieces[index], 1
    count = recvmmsg(sock.fileno(), messages, count, MSG_DONTWAIT, NULL)
    cdef list frames = []
    for index in range(count):
        frames.append(data[index * slot : index * slot + messages[index].msg_len])
    return frames

cdef inline i64 send_many(object sock, list frames, i64 first) except? -1:
    cdef mmsghdr messages[64]
    cdef iovec pieces[64]
    cdef bytes frame
    cdef int index, count = min(len(frames) - first, 64)
    memset(messages, 0, count * sizeof(mmsghdr))
    for index in range(count):
        frame = frames[first + index]
        pieces[index].iov_base, pieces[index].iov_len = <char*>frame, len(frame)
        messages[index].msg_hdr.msg_iov, messages[index].msg_hdr.msg_iovlen = &pieces[index], 1
    count = sendmmsg(sock.fileno(), messages, count, MSG_DONTWAIT)
    return -errno if count < 0 else count
