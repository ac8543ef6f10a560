# cython: auto_pickle=False
"""Bindings for native/diff. They release the GIL, and raise its statuses as exceptions."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.errno cimport EINTR

import os

from stella.core import limits


cdef extern from "Python.h":
    int PyUnicode_FSConverter(object path, void *encoded) except 0
    void Py_DecRef(void *reference)


cdef extern from "diff.h" nogil:
    ctypedef bint c_bool "bool"

    enum: DIFF_SEED_BYTES, DIFF_CONTEXT_LINES
    const char *DIFF_NO_MEMORY_MESSAGE
    const char *DIFF_TOO_LARGE_MESSAGE

    struct kernels

    struct text:
        const char *data
        size_t size

    enum diff_status:
        DIFF_OK, DIFF_NO_MEMORY, DIFF_CANCELLED, DIFF_TOO_LARGE, DIFF_IO_ERROR, DIFF_INPUT_CHANGED

    enum diff_search:
        SEARCH_ANY

    struct diff_request:
        char *(*alloc_patch)(void *context, size_t size) noexcept nogil
        text header
        size_t context_lines
        c_bool text_only
        c_bool (*on_progress)(void *context, double progress) noexcept nogil
        void *context
        size_t max_bytes
        const kernels *kernels
        diff_search search
        c_bool colliding_hash

    struct diff_result:
        size_t added, removed
        c_bool same_bytes, is_binary
        diff_search search
        int failed_side, os_error

    void diff_init(const char *seed)
    diff_status diff_texts(const diff_request *, text old, text new, diff_result *)
    diff_status diff_paths(const diff_request *, const char *old, const char *new, diff_result *)
    size_t diff_count_lines(text)
    c_bool diff_is_binary(text)
    const kernels *diff_kernels(size_t rank)
    const char *diff_kernels_name(const kernels *)


cdef extern from "command/format.h" nogil:
    struct buffer:
        char *data
        size_t size
        c_bool has_failed

    void buffer_free(buffer *)
    void format_header(buffer *, const char *old_name, const char *new_name)
    void format_binary_note(buffer *, const char *old_name, const char *new_name)
    void format_git_header(buffer *, const char *, const char *, unsigned old, unsigned new)
    void format_in_colour(buffer *, text lines)
    c_bool format_allows_colour()


cdef extern from "command/command.h" nogil:
    enum diff_form:
        FORM_PATCH

    enum diff_colour:
        COLOUR_AUTO

    enum diff_operands:
        OPERANDS_INVALID

    struct diff_command:
        const char *const *operands
        size_t operand_count
        diff_form form
        size_t context_lines
        c_bool is_recursive
        size_t max_bytes
        int (*print)(void *context, text lines) noexcept nogil
        c_bool takes_pieces
        void (*complain)(void *context, const char *message) noexcept nogil
        c_bool (*is_cancelled)(void *context) noexcept nogil
        void *context
        c_bool differs
        size_t added, removed

    diff_operands diff_command_operands(const diff_command *)
    c_bool diff_command_has_colour(const diff_command *, diff_colour choice)
    int diff_command_run(diff_command *)


cdef enum:
    # Python runs its signal handlers only between calls into hashlib.
    DIGEST_CHUNK = 32 << 20
    # Small enough to still be in the CPU's cache when it is digested.
    DIGEST_READ = 256 << 10

# In the order of `enum diff_search`.
SEARCHES = ("any", "wu", "anchors", "hunt-szymanski", "bit-parallel", "threaded")
# In the order of `enum diff_form` and `enum diff_colour`.
FORMS = ("patch", "numstat", "brief")
COLOURS = ("auto", "always", "never")
CONTEXT_LINES = DIFF_CONTEXT_LINES


cdef tuple _init():
    cdef bytes seed = os.urandom(DIFF_SEED_BYTES)
    diff_init(seed)
    names = []
    while diff_kernels(len(names)):
        names.append(diff_kernels_name(diff_kernels(len(names))).decode("ascii"))
    return tuple(names)


KERNELS = _init()


cdef class _Buffer:
    """A buffer-protocol view, which keeps an object's bytes from moving or being freed."""

    cdef Py_buffer view
    cdef text content

    def __cinit__(self, data):
        PyObject_GetBuffer(data, &self.view, PyBUF_SIMPLE)
        self.content = text(<const char *>self.view.buf, self.view.len)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef class _Call:
    """One call into the core: its request, its result, and the state of its callbacks."""

    cdef diff_request request
    cdef diff_result result
    cdef object progress, error
    cdef bytes header, output

    def __cinit__(self, progress=None):
        self.progress = progress
        self.request.context = <void *>self
        self.request.on_progress = _on_progress
        self.request.max_bytes = limits.MAX_DIFF_BYTES

    cdef want_patch(self, bytes header, bint text_only):
        self.header = header
        self.request.header = text(header, len(header))
        self.request.context_lines = DIFF_CONTEXT_LINES
        self.request.alloc_patch = _alloc_patch
        self.request.text_only = text_only

    cdef diff_buffers(self, old, new):
        cdef _Buffer old_buffer = _Buffer(old), new_buffer = _Buffer(new)
        cdef diff_status status
        with nogil:
            status = diff_texts(&self.request, old_buffer.content, new_buffer.content, &self.result)
        if status != DIFF_OK:
            self.raise_error(status, ("the old text", "the new text")[self.result.failed_side])

    cdef diff_files(self, old_path, new_path):
        cdef bytes old_name = _encoded_path(old_path), new_name = _encoded_path(new_path)
        cdef const char *old = old_name
        cdef const char *new = new_name
        cdef diff_status status
        with nogil:
            status = diff_paths(&self.request, old, new, &self.result)
        if status != DIFF_OK:
            self.raise_error(status, os.fspath((old_path, new_path)[self.result.failed_side]))

    cdef raise_error(self, diff_status status, name):
        if status == DIFF_CANCELLED:
            raise self.error
        if status == DIFF_IO_ERROR:
            raise OSError(self.result.os_error, os.strerror(self.result.os_error), name)
        if status == DIFF_TOO_LARGE:
            from stella.core.errors import LimitError

            raise LimitError(f"{os.fsdecode(name)} {DIFF_TOO_LARGE_MESSAGE.decode('ascii')}")
        if status == DIFF_INPUT_CHANGED:
            raise BufferError("a buffer changed while it was being compared; pass a copy")
        raise MemoryError(DIFF_NO_MEMORY_MESSAGE.decode("ascii"))

    cdef patch(self):
        if self.result.same_bytes:
            return b""
        return None if self.result.is_binary else self.output


cdef bytes _encoded_path(path):
    cdef void *reference = NULL
    PyUnicode_FSConverter(path, &reference)
    cdef bytes encoded = <bytes>reference
    Py_DecRef(reference)
    return encoded


cdef c_bool _on_progress(void *context, double progress) noexcept with gil:
    cdef _Call call = <_Call>context
    try:
        PyErr_CheckSignals()
        if progress >= 0 and call.progress is not None:
            call.progress(progress)
    except BaseException as error:
        call.error = error
        return False
    return True


cdef char *_alloc_patch(void *context, size_t size) noexcept with gil:
    cdef _Call call = <_Call>context
    try:
        call.output = PyBytes_FromStringAndSize(NULL, size)
        return PyBytes_AsString(call.output)
    except BaseException as error:
        call.error = error
        return NULL


def count_buffers(old, new, progress=None):
    cdef _Call call = _Call(progress)
    call.diff_buffers(old, new)
    return call.result.added, call.result.removed


def count_files(old_path, new_path, progress):
    cdef _Call call = _Call(progress)
    call.diff_files(old_path, new_path)
    return call.result.added, call.result.removed, call.result.same_bytes


def patch_buffers(old, new, bytes header not None, bint text_only):
    cdef _Call call = _Call()
    call.want_patch(header, text_only)
    call.diff_buffers(old, new)
    return call.patch()


def patch_files(old_path, new_path, bytes header not None, progress):
    cdef _Call call = _Call(progress)
    call.want_patch(header, True)
    call.diff_files(old_path, new_path)
    return call.patch()


def forced(old, new, *, kernel, search, patch=False, colliding_hash=False):
    """For tests: force a kernel and search. Returns the counts, hunks and search that ran."""
    cdef _Call call = _Call()
    call.request.kernels = diff_kernels(KERNELS.index(kernel))
    call.request.search = <diff_search><int>SEARCHES.index(search)
    call.request.colliding_hash = colliding_hash
    if patch:
        call.want_patch(b"", False)
    call.diff_buffers(old, new)
    return (call.result.added, call.result.removed), call.patch(), SEARCHES[call.result.search]


def count_lines(data):
    cdef _Buffer buffer = _Buffer(data)
    cdef size_t count
    with nogil:
        count = diff_count_lines(buffer.content)
    return count


def is_binary(data):
    cdef _Buffer buffer = _Buffer(data)
    return diff_is_binary(buffer.content)


cdef class _Formatted:
    """A `struct buffer` that frees itself."""

    cdef buffer lines

    def __dealloc__(self):
        buffer_free(&self.lines)

    cdef bytes value(self):
        if self.lines.has_failed:
            raise MemoryError
        return PyBytes_FromStringAndSize(self.lines.data, self.lines.size)


def patch_header(old_name, new_name):
    """The `---` and `+++` lines, with the names quoted as git and `patch` read them."""
    cdef _Formatted result = _Formatted()
    cdef bytes old = _encoded_path(old_name), new = _encoded_path(new_name)
    format_header(&result.lines, old, new)
    return result.value()


def binary_note(old_name, new_name):
    cdef _Formatted result = _Formatted()
    cdef bytes old = _encoded_path(old_name), new = _encoded_path(new_name)
    format_binary_note(&result.lines, old, new)
    return result.value()


def git_header(old_name, new_name, unsigned old_mode, unsigned new_mode):
    """The `diff --git` line and any lines about modes. A side that does not exist has mode 0."""
    cdef _Formatted result = _Formatted()
    cdef bytes old = _encoded_path(old_name), new = _encoded_path(new_name)
    format_git_header(&result.lines, old, new, old_mode, new_mode)
    return result.value()


def in_colour(lines):
    """Whole lines of a patch, each in the colour of its first byte."""
    cdef _Formatted result = _Formatted()
    cdef _Buffer given = _Buffer(lines)
    format_in_colour(&result.lines, given.content)
    return result.value()


def allows_colour():
    """Whether the environment lets a terminal have colour."""
    return format_allows_colour()


cdef class DiffCommand:
    """`stella diff` after its arguments are parsed: see native/diff/command/command.h."""

    cdef diff_command command
    cdef list operands
    cdef object on_lines, on_trouble, error

    def __cinit__(self, operands, *, form, context_lines, recursive):
        self.operands = [_encoded_path(each) for each in operands]
        cdef const char **words = <const char **>PyMem_Malloc(len(self.operands) * sizeof(char *))
        if words == NULL:
            raise MemoryError
        self.command.operands = words
        for at in range(len(self.operands)):
            words[at] = PyBytes_AsString(self.operands[at])
        self.command.operand_count = len(self.operands)
        self.command.form = <diff_form><int>FORMS.index(form)
        self.command.max_bytes = limits.MAX_DIFF_BYTES
        self.command.context_lines = min(context_lines, limits.MAX_DIFF_BYTES)
        self.command.is_recursive = recursive
        self.command.print = _print
        self.command.complain = _complain
        self.command.is_cancelled = _is_cancelled
        self.command.context = <void *>self

    def __dealloc__(self):
        PyMem_Free(<void *>self.command.operands)

    @property
    def has_valid_operands(self):
        return diff_command_operands(&self.command) != OPERANDS_INVALID

    @property
    def differs(self):
        return self.command.differs

    @property
    def counts(self):
        return self.command.added, self.command.removed

    def has_colour(self, choice):
        return diff_command_has_colour(&self.command, <diff_colour><int>COLOURS.index(choice))

    def run(self, on_lines, on_trouble, *, takes_pieces=False):
        """Return the exit code. `on_lines` returns an errno if it could not print them."""
        cdef int code
        if not self.has_valid_operands:
            raise ValueError("the operands are neither two paths nor git's")
        self.on_lines, self.on_trouble = on_lines, on_trouble
        self.command.takes_pieces = takes_pieces
        with nogil:
            code = diff_command_run(&self.command)
        if self.error is not None:
            raise self.error
        return code


cdef int _print(void *context, text lines) noexcept with gil:
    cdef DiffCommand command = <DiffCommand>context
    try:
        return command.on_lines(PyBytes_FromStringAndSize(lines.data, lines.size)) or 0
    except BaseException as error:
        command.error = error
        return EINTR


cdef void _complain(void *context, const char *message) noexcept with gil:
    cdef DiffCommand command = <DiffCommand>context
    try:
        command.on_trouble(os.fsdecode(<bytes>message))
    except BaseException as error:
        command.error = error


cdef c_bool _is_cancelled(void *context) noexcept with gil:
    cdef DiffCommand command = <DiffCommand>context
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        command.error = error
    return command.error is not None


cdef object sha256 = None


cdef new_sha256(data):
    """Imports hashlib on first use. It loads OpenSSL, which `stella diff` does without."""
    global sha256
    if sha256 is None:
        from hashlib import sha256
    return sha256(data)


def digest(data):
    """The SHA-256 of `data`, in hex."""
    if type(data) is bytes and len(data) <= DIGEST_CHUNK:
        return new_sha256(data).hexdigest()
    state = new_sha256(b"")
    with memoryview(data) as whole:
        if whole.nbytes <= DIGEST_CHUNK:
            state.update(whole)
        else:
            with whole.cast("B") as flat:
                for at in range(0, len(flat), DIGEST_CHUNK):
                    state.update(flat[at : at + DIGEST_CHUNK])
                    PyErr_CheckSignals()
    return state.hexdigest()


def file_digest(path):
    """The SHA-256 of a file of any size, in hex. Memory use does not grow with the file."""
    state = new_sha256(b"")
    buffer = memoryview(bytearray(DIGEST_READ))
    with open(os.fspath(path), "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            state.update(buffer[:size])
            PyErr_CheckSignals()
    return state.hexdigest()
