# The C side of crc32c.py, which is not compiled itself.
from ibscope.native cimport Bytes, i64, view_of

cdef extern from *:
    """
    #if defined(__x86_64__)
    /* The instruction takes three cycles but can start in each. So every block gets a CRC of its own, which
       lets the processor overlap them, and a table carries the CRC so far across a block. */
    enum { CRC32C_BLOCK = 128 };
    static int has_crc32c_instruction;
    static unsigned int crc32c_across_block[4][256];

    static inline unsigned long long crc32c_of_words(unsigned long long crc, const unsigned char* data, long size) {
        _Pragma("GCC unroll 16")
        for (long at = 0; at < size; at += 8) {
            unsigned long long word;
            memcpy(&word, data + at, 8);
            __asm__("crc32q %1, %0" : "+r"(crc) : "rm"(word));
        }
        return crc;
    }

    __attribute__((constructor)) static void prepare_crc32c(void) {
        static const unsigned char zeros[CRC32C_BLOCK];
        __builtin_cpu_init();
        has_crc32c_instruction = __builtin_cpu_supports("sse4.2");
        for (unsigned int entry = 0; has_crc32c_instruction && entry < 4 * 256; entry++)
            crc32c_across_block[entry / 256][entry % 256] =
                crc32c_of_words(entry % 256 << entry / 256 * 8, zeros, CRC32C_BLOCK);
    }

    static unsigned int crc32c_by_instruction(const unsigned char* data, long size) {
        unsigned int crc = ~0u;
        for (; size >= CRC32C_BLOCK; data += CRC32C_BLOCK, size -= CRC32C_BLOCK)
            crc = crc32c_of_words(0, data, CRC32C_BLOCK)
                ^ crc32c_across_block[0][crc & 255] ^ crc32c_across_block[1][crc >> 8 & 255]
                ^ crc32c_across_block[2][crc >> 16 & 255] ^ crc32c_across_block[3][crc >> 24];
        crc = crc32c_of_words(crc, data, size & ~7);
        for (long at = size & ~7; at < size; at++)
            __asm__("crc32b %1, %0" : "+r"(crc) : "rm"(data[at]));
        return ~crc;
    }
    #else
    #define has_crc32c_instruction 0
    #define crc32c_by_instruction(data, size) 0
    #endif
    """
    const bint has_crc32c_instruction
    unsigned int crc32c_by_instruction(Bytes data, long size) noexcept nogil

cdef inline bint crc32c_needs_gil() noexcept nogil:
    return not has_crc32c_instruction

cdef inline i64 _crc32c_by_library(Bytes data, i64 start, i64 stop) noexcept with gil:
    import fastcrc
    return fastcrc.crc32.iscsi(view_of(data, start, stop))

cdef inline i64 crc32c(Bytes data, i64 start, i64 stop) noexcept nogil:
    if has_crc32c_instruction:
        return crc32c_by_instruction(data + start, stop - start)
    return _crc32c_by_library(data, start, stop)
