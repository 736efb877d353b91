# The C side of native.py.
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_READ, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memcpy

cdef extern from *:
    void __builtin_prefetch(const void* address) noexcept nogil
    unsigned short __builtin_bswap16(unsigned short value) noexcept nogil
    unsigned int __builtin_bswap32(unsigned int value) noexcept nogil
    unsigned long long __builtin_bswap64(unsigned long long value) noexcept nogil
    const bint _IS_BIG_ENDIAN "(__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)"

ctypedef unsigned short u16
ctypedef int i32
ctypedef unsigned int u32
ctypedef long long i64
ctypedef unsigned long long u64
ctypedef bint Flag
ctypedef const unsigned char* Bytes
ctypedef unsigned char* WritableBytes
ctypedef int* Ints
ctypedef long long* Longs
ctypedef unsigned long long* Words

cdef inline void* _address(object buffer) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_C_CONTIGUOUS)
    cdef void* address = view.buf
    PyBuffer_Release(&view)
    return address

cdef inline WritableBytes bytes_of(object buffer) except? NULL:
    return <WritableBytes>_address(buffer)

cdef inline Ints ints_of(object array) except? NULL:
    return <Ints>_address(array)

cdef inline Longs longs_of(object array) except? NULL:
    return <Longs>_address(array)

cdef inline Words words_of(object array) except? NULL:
    return <Words>_address(array)

cdef inline bytearray scratch_bytes(Py_ssize_t size):
    return PyByteArray_FromStringAndSize(NULL, size)

cdef inline object view_of(Bytes data, i64 start, i64 stop):
    return PyMemoryView_FromMemory(<char*>data + start, stop - start, PyBUF_READ)

cdef inline bytes joined_bytes(Bytes data, i64 start, i64 size, i64 other_start, i64 other_size):
    cdef bytes joined = PyBytes_FromStringAndSize(NULL, size + other_size)
    memcpy(PyBytes_AS_STRING(joined), data + start, size)
    memcpy(PyBytes_AS_STRING(joined) + size, data + other_start, other_size)
    return joined

cdef inline void prefetch(Bytes data, i64 at) noexcept nogil:
    __builtin_prefetch(data + at)

cdef inline void copy_bytes(WritableBytes target, i64 at, Bytes source, i64 start, i64 size) noexcept nogil:
    memcpy(target + at, source + start, size)

cdef inline void copy_pair(Ints values, i64 to, i64 source, i64 first, i64 second) noexcept nogil:
    cdef u64 pair
    memcpy(&pair, values + source, 8)
    pair += (<u64>first << 32) + second if _IS_BIG_ENDIAN else (<u64>second << 32) + first
    memcpy(values + to, &pair, 8)

# One load and one swap each. Compilers do not make that of shifts by bytes whose result is 64 bits wide.

cdef inline i64 be16(Bytes data, i64 at) noexcept nogil:
    cdef u16 value
    memcpy(&value, data + at, 2)
    return value if _IS_BIG_ENDIAN else __builtin_bswap16(value)

cdef inline i64 be24(Bytes data, i64 at) noexcept nogil:
    return be16(data, at) << 8 | data[at + 2]

cdef inline i64 be32(Bytes data, i64 at) noexcept nogil:
    cdef u32 value
    memcpy(&value, data + at, 4)
    return value if _IS_BIG_ENDIAN else __builtin_bswap32(value)

cdef inline u64 be64(Bytes data, i64 at) noexcept nogil:
    cdef u64 value
    memcpy(&value, data + at, 8)
    return value if _IS_BIG_ENDIAN else __builtin_bswap64(value)

cdef inline i64 le16(Bytes data, i64 at) noexcept nogil:
    return __builtin_bswap16(<u16>be16(data, at))

cdef inline i64 le32(Bytes data, i64 at) noexcept nogil:
    return __builtin_bswap32(<u32>be32(data, at))

cdef inline i64 serial_distance(i64 later, i64 earlier, i64 bits) noexcept nogil:
    cdef i64 half = (<i64>1) << (bits - 1)
    return ((later - earlier + half) & (2 * half - 1)) - half
