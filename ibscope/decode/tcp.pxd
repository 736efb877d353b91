from cpython.ref cimport PyObject
from ibscope.native cimport *
from ibscope.decode.mpa cimport feed_aligned, feed_next, held_by
from ibscope.wire.crc32c cimport crc32c_needs_gil
cimport ibscope.decode.constants as slot
cimport ibscope.limits as limits
cimport ibscope.wire.numbers as n
cimport ibscope.wire.offsets as offsets

# These two take no reference, and so need no GIL.
cdef extern from "Python.h":
    PyObject* borrowed_item "PyList_GET_ITEM"(object items, Py_ssize_t index) noexcept nogil
    Bytes borrowed_bytes "(const unsigned char*)PyBytes_AS_STRING"(object data) noexcept nogil
