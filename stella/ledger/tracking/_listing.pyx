"""List folders, and read many small files or their birth times, at the speed of the system calls.

`os.scandir` and `stat` cost three times as much, most of it in objects that nobody looks at.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.errno cimport ENOENT, errno
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, strcmp, strlen

import os

from stella.fs.files import StatKey


cdef extern from * nogil:
    """
    #include <dirent.h>
    #include <fcntl.h>
    #include <sys/stat.h>
    #include <unistd.h>
    #ifdef __APPLE__
    #define st_mtim st_mtimespec
    #define st_ctim st_ctimespec
    #endif
    #ifdef __linux__
    #include <stdint.h>
    #include <string.h>
    #include <sys/syscall.h>
    #endif

    /* Older C libraries lack statx and its struct, so this reads the kernel's layout by offset. */
    static int64_t birth_time(const char *path, uint32_t *links)
    {
    #ifdef SYS_statx
        enum { WANT_BTIME = 0x800, NLINK_AT = 16, BTIME_AT = 80 };
        uint32_t words[64] __attribute__((aligned(8)));
        int64_t seconds;
        if (syscall(SYS_statx, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, WANT_BTIME, words) == 0
            && words[0] & WANT_BTIME) {
            memcpy(&seconds, &words[BTIME_AT / 4], sizeof seconds);
            *links = words[NLINK_AT / 4];
            return seconds * 1000000000 + words[BTIME_AT / 4 + 2];
        }
    #endif
        return -1;
    }
    """
    int64_t birth_time(const char *path, uint32_t *links)
    ctypedef struct DIR

    struct dirent:
        char *d_name

    struct timespec:
        int64_t tv_sec
        int64_t tv_nsec

    struct stat:
        uint32_t st_mode
        int64_t st_size
        uint64_t st_ino
        timespec st_mtim
        timespec st_ctim

    enum: AT_SYMLINK_NOFOLLOW, O_CLOEXEC, O_NOCTTY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY
    bint S_ISREG(uint32_t mode)
    bint S_ISDIR(uint32_t mode)
    DIR *fdopendir(int descriptor)
    dirent *readdir(DIR *folder)
    int closedir(DIR *folder)
    int fstatat(int folder, const char *name, stat *status, int flags)
    int fstat(int descriptor, stat *status)
    int open(const char *path, int flags)
    Py_ssize_t read(int descriptor, char *into, size_t size)
    int close(int descriptor)


cdef extern from "Python.h":
    # As `os.fsdecode` and `os.fsencode`, in a third of the time.
    str PyUnicode_DecodeFSDefaultAndSize(const char *text, Py_ssize_t size)
    bytes PyUnicode_EncodeFSDefault(str text)


# Each is followed by its name. A listing is one string of them, so it is compared undecoded.
cdef packed struct Record:
    uint32_t mode
    int64_t size
    int64_t modified_seconds
    uint32_t modified_nanoseconds
    int64_t changed_seconds
    uint32_t changed_nanoseconds
    uint64_t inode
    uint32_t name_length


cdef enum:
    CHUNK_BYTES = 32768
    # Linux passes on no name that is longer than a whole path.
    LONGEST_NAME = 4096


def list_folder(path):
    cdef int descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    cdef DIR *folder = fdopendir(descriptor)
    cdef char chunk[CHUNK_BYTES]
    cdef Py_ssize_t filled
    if folder == NULL:
        os.close(descriptor)
        raise MemoryError
    chunks = []
    try:
        while True:
            with nogil:
                filled = fill(folder, descriptor, chunk)
            if filled < 0:
                raise OSError(-filled, os.strerror(-filled))
            if filled == 0:
                return b"".join(chunks)
            chunks.append(PyBytes_FromStringAndSize(chunk, filled))
    finally:
        closedir(folder)


cdef Py_ssize_t fill(DIR *folder, int descriptor, char *chunk) noexcept nogil:
    """The bytes written, which are none only at the folder's end, or a negated errno."""
    global errno
    cdef Py_ssize_t filled = 0
    cdef dirent *entry
    cdef stat status
    while filled + <Py_ssize_t>sizeof(Record) + LONGEST_NAME <= CHUNK_BYTES:
        errno = 0
        entry = readdir(folder)
        if entry == NULL:
            return -errno if errno else filled
        if strcmp(entry.d_name, ".") == 0 or strcmp(entry.d_name, "..") == 0:
            continue
        if fstatat(descriptor, entry.d_name, &status, AT_SYMLINK_NOFOLLOW) == 0:
            filled += pack(chunk + filled, &status, entry.d_name)
        elif errno != ENOENT:
            return -errno
    return filled


cdef Py_ssize_t pack(char *into, const stat *status, const char *name) noexcept nogil:
    cdef Record record = Record(status.st_mode, 0, 0, 0, 0, 0, status.st_ino, 0)
    record.name_length = min(<Py_ssize_t>strlen(name), LONGEST_NAME)
    # A folder's times follow its entries, which have a listing of their own.
    if not S_ISDIR(status.st_mode):
        record.size = status.st_size
        record.modified_seconds = status.st_mtim.tv_sec
        record.modified_nanoseconds = status.st_mtim.tv_nsec
        record.changed_seconds = status.st_ctim.tv_sec
        record.changed_nanoseconds = status.st_ctim.tv_nsec
    memcpy(into, &record, sizeof(Record))
    memcpy(into + sizeof(Record), name, record.name_length)
    return sizeof(Record) + record.name_length


def parse_listing(bytes listing not None):
    """The stat key of each name in what `list_folder` gave."""
    cdef const char *at = listing
    cdef const char *end = at + len(listing)
    cdef Record record
    cdef dict keys = {}
    # In Python's integers, since a time can be set beyond what 64 bits of nanoseconds hold.
    second_ns, new = <object>1_000_000_000, tuple.__new__
    while at < end:
        memcpy(&record, at, sizeof(Record))
        at += sizeof(Record)
        mtime_ns = second_ns * <object>record.modified_seconds + record.modified_nanoseconds
        ctime_ns = second_ns * <object>record.changed_seconds + record.changed_nanoseconds
        name = PyUnicode_DecodeFSDefaultAndSize(at, record.name_length)
        keys[name] = new(StatKey, (record.mode, record.size, mtime_ns, ctime_ns, record.inode))
        at += record.name_length
    return keys


def btime_and_links(str path not None):
    """A path's birth time, if it is known, and its number of hard links."""
    cdef uint32_t links = 0
    cdef bytes encoded = PyUnicode_EncodeFSDefault(path)
    cdef int64_t btime_ns = birth_time(encoded, &links)
    return None if btime_ns < 0 else btime_ns, links


def read_files(bytes root not None, list paths not None, list sizes not None):
    """Each file's bytes, or None unless it is a regular file of the size given that can be read.

    It holds the GIL only to allocate, so another thread can work meanwhile.
    """
    cdef Py_ssize_t place, count = len(paths)
    cdef list names = [root + PyUnicode_EncodeFSDefault(path) for path in paths]
    cdef list contents = [PyBytes_FromStringAndSize(NULL, size) for size in sizes]
    cdef Wanted *wanted = <Wanted *>malloc((count + 1) * sizeof(Wanted))
    if wanted == NULL:
        raise MemoryError
    try:
        for place in range(count):
            wanted[place].path = <bytes>names[place]
            wanted[place].into = <bytes>contents[place]
            wanted[place].size = sizes[place]
        with nogil:
            for place in range(count):
                wanted[place].is_read = read_file(&wanted[place])
        return [contents[place] if wanted[place].is_read else None for place in range(count)]
    finally:
        free(wanted)


cdef struct Wanted:
    const char *path
    char *into
    Py_ssize_t size
    bint is_read


cdef bint read_file(const Wanted *wanted) noexcept nogil:
    cdef stat status
    cdef int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC
    cdef int descriptor = open(wanted.path, flags)
    if descriptor < 0:
        return False
    cdef bint is_read = (
        fstat(descriptor, &status) == 0
        and S_ISREG(status.st_mode)
        and status.st_size == wanted.size
        and read(descriptor, wanted.into, wanted.size) == wanted.size
    )
    close(descriptor)
    return is_read
