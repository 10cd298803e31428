#include "trace/file/file.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    SYSCALL_CLOSE_RANGE = 436, /* the same on x86-64 and AArch64; glibc 2.28 lacks both names */
    UNSHARE_DESCRIPTORS = 2,   /* CLOSE_RANGE_UNSHARE */
    HIGH_FD = 960, /* far from the numbers that programs get, and under the usual limit of 1024 */
    RESERVE_PERCENT = 5,
    MAX_CLAIMS = 1000,
};

#define RESERVE_BYTES (10 * GIB)
/* Asking for the free space is a round trip on a network file system. */
#define SPACE_CHECK_BYTES MIB
#define SPACE_CHECK_NS NS_PER_S

enum claim { CLAIMED, TAKEN, TRY_AGAIN, FAILED };

/* A NULL `failure` means errno, in the C locale: a translation could make glibc call dlopen. */
static bool fail(struct trace_file *file, const char *failure)
{
    int error = errno;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    snprintf(file->failure, sizeof file->failure, "%s",
             failure ? failure : strerror_l(error, plain));
    freelocale(plain);
    return false;
}

static bool is_our_file(const struct trace_file *file, const struct stat *status)
{
    return status->st_dev == file->device && status->st_ino == file->inode;
}

/* Raw system calls, or tools that wrap libc would take the brief low descriptor for the
 * program's. */
static bool open_high_fd(struct trace_file *file, int flags)
{
    flags |=
        (flags & O_RDWR ? 0 : O_WRONLY) | O_CLOEXEC | O_NOCTTY | (file->is_sidecar ? 0 : O_APPEND);
    int fd = file->fd = (int)syscall(SYS_openat, AT_FDCWD, file->path, flags, DEFFILEMODE);
    if (fd < 0)
        return false;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    uint64_t lowest = min_u64(HIGH_FD, limit.rlim_cur / 4 * 3);
    file->fd = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, lowest);
    if (file->fd < 0)
        file->fd = fd;
    else
        syscall(SYS_close, fd);
    return true;
}

/* Returns why the outermost missing folder couldn't be made, or 0. */
static int make_folders(const char *path)
{
    char folder[PATH_MAX];
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        int error = mkdir(folder, ACCESSPERMS) == 0 ? 0 : errno;
        if (error && error != EEXIST && access(folder, F_OK) != 0)
            return error;
    }
    return 0;
}

static bool rename_with_sidecars(const char *from, const char *to)
{
    char old_name[PATH_MAX], new_name[PATH_MAX];
    for (enum sidecar sidecar = 0; sidecar < SIDECARS; sidecar++)
        if (path_of_sidecar(from, sidecar, old_name) && path_of_sidecar(to, sidecar, new_name))
            rename(old_name, new_name); /* few traces have one */
    return rename(from, to) == 0;
}

static bool rename_aside(const char *path)
{
    char tag[32], aside[PATH_MAX];
    struct stat status;
    for (unsigned number = 1;; number++) {
        snprintf(tag, sizeof tag, "old%u", number);
        if (!path_tag(path, tag, aside))
            return false;
        if (lstat(aside, &status) != 0)
            return errno == ENOENT && rename_with_sidecars(path, aside);
    }
}

/* /dev/stdout and /dev/fd/3 are the caller's to manage, even where they lead to a regular file. */
static bool names_a_descriptor(const char *path)
{
    return strstr(path, "/dev/std") == path || strstr(path, "/dev/fd/") == path ||
           strstr(path, "/proc/") == path;
}

static bool identify(struct trace_file *file, struct stat *status)
{
    if (fstat(file->fd, status) != 0)
        return false;
    file->device = status->st_dev;
    file->inode = status->st_ino;
    file->is_regular = S_ISREG(status->st_mode);
    return true;
}

/* Each process holds flock on its trace until it exits, and only the lock's holder may rename the
 * file. So if several race for a path, exactly one gets it and no trace is lost. */
static enum claim claim_opened(struct trace_file *file, bool created)
{
    struct stat status;
    if (!identify(file, &status))
        return FAILED;
    if (S_ISCHR(status.st_mode))
        return CLAIMED;

    if (flock(file->fd, LOCK_EX | LOCK_NB) != 0) {
        bool has_locks = errno == EWOULDBLOCK;
        return !has_locks && (created || !file->is_regular) ? CLAIMED : TAKEN;
    }
    if (stat(file->path, &status) != 0 || !is_our_file(file, &status))
        return TRY_AGAIN;
    if (!file->is_regular || status.st_size == 0 || names_a_descriptor(file->path))
        return CLAIMED;
    return rename_aside(file->path) ? TRY_AGAIN : TAKEN;
}

static enum claim claim(struct trace_file *file)
{
    bool created = open_high_fd(file, O_CREAT | O_EXCL);
    if (!created && errno != EEXIST)
        return FAILED;
    if (!created && !open_high_fd(file, O_CREAT))
        return errno == EACCES ? TAKEN : FAILED; /* another user's trace */
    enum claim result = claim_opened(file, created);
    if (result != CLAIMED) {
        close(file->fd);
        file->fd = -1;
    }
    return result;
}

static bool claim_free_path(struct trace_file *file, const char *path)
{
    snprintf(file->path, sizeof file->path, "%s", path);
    for (int claims = 0, taken = 0; claims < MAX_CLAIMS; claims++) {
        enum claim result = claim(file);
        if (result == CLAIMED || result == FAILED)
            return result == CLAIMED || fail(file, NULL);
        if (result == TRY_AGAIN)
            continue;
        if (names_a_descriptor(path))
            break;
        /* Hosts and containers that share a folder may have the same pid. */
        char tag[32];
        taken++;
        snprintf(tag, sizeof tag, taken == 1 ? "%d" : "%d-%d", getpid(), taken);
        if (!path_tag(path, tag, file->path))
            break;
    }
    return fail(file, "another process is writing it");
}

bool trace_file_has_room(struct trace_file *file, size_t size)
{
    uint64_t now_ns = clock_coarse_ns();
    file->unchecked_bytes += size;
    if (!file->is_regular ||
        (file->unchecked_bytes < SPACE_CHECK_BYTES && now_ns - file->checked_ns < SPACE_CHECK_NS))
        return true;
    file->unchecked_bytes = 0;
    file->checked_ns = now_ns;

    struct statvfs disk;
    if (fstatvfs(file->fd, &disk) != 0 || disk.f_blocks == 0)
        return true; /* the file system reports no size */
    uint64_t reserve =
        min_u64(disk.f_blocks / 100 * RESERVE_PERCENT * disk.f_frsize, RESERVE_BYTES);
    return disk.f_bavail * disk.f_frsize >= reserve + size + SPACE_CHECK_BYTES;
}

/* With a descriptor table of our own (Linux 5.9), the program can't close the descriptor, reuse its
 * number or pass it to a child. */
bool trace_file_unshare_descriptors(void)
{
    return syscall(SYSCALL_CLOSE_RANGE, 0U, ~0U, UNSHARE_DESCRIPTORS) == 0;
}

bool trace_file_open(struct trace_file *file, const char *path)
{
    file->has_own_table = trace_file_unshare_descriptors();
    errno = make_folders(path);
    if (errno) {
        file->fd = -1;
        return fail(file, NULL);
    }
    if (!claim_free_path(file, path))
        return false;
    file->shared_fd = file->has_own_table ? 0 : file->fd;
    return true;
}

/* The lock on the trace also reserves its sidecars' names. */
bool trace_file_open_sidecar(struct trace_file *file, const struct trace_file *trace,
                             enum sidecar sidecar)
{
    struct stat status;
    file->is_sidecar = true;
    file->has_own_table = trace->has_own_table;
    if (!trace->is_regular || names_a_descriptor(trace->path) ||
        !path_of_sidecar(trace->path, sidecar, file->path))
        return false;
    unlink(file->path);
    if (!open_high_fd(file, O_RDWR | O_CREAT | O_EXCL) || !identify(file, &status))
        return false;
    file->shared_fd = file->has_own_table ? 0 : file->fd;
    return true;
}

static bool still_open(const struct trace_file *file, int fd, struct stat *status)
{
    return fstat(fd, status) == 0 && is_our_file(file, status);
}

static bool open_same_file(struct trace_file *file, int flags, struct stat *status)
{
    file->shared_fd = 0;
    if (!open_high_fd(file, flags | O_NONBLOCK))
        return false;
    if (!still_open(file, file->fd, status)) {
        close(file->fd);
        file->fd = -1;
        return false;
    }
    file->shared_fd = file->has_own_table ? 0 : file->fd;
    return true;
}

bool trace_file_open_again(struct trace_file *file, const struct trace_file *trace)
{
    memcpy(file->path, trace->path, sizeof file->path);
    file->has_own_table = trace->has_own_table;
    file->is_regular = trace->is_regular;
    file->device = trace->device;
    file->inode = trace->inode;
    return trace->is_regular && !names_a_descriptor(trace->path) &&
           open_same_file(file, O_RDWR, &(struct stat){0});
}

/* The program has closed our descriptor, so the number is no longer ours to use or to close. */
static bool reopen(struct trace_file *file, struct stat *status)
{
    if (!open_same_file(file, 0, status))
        return false;
    flock(file->fd, LOCK_EX | LOCK_NB);
    return true;
}

bool trace_file_read(struct trace_file *file, uint64_t at, void *bytes, size_t size)
{
    return still_open(file, file->fd, &(struct stat){0}) &&
           pread(file->fd, bytes, size, (off_t)at) == (ssize_t)size;
}

static bool can_write(struct trace_file *file, size_t size)
{
    struct stat status;
    if (!still_open(file, file->fd, &status) && !reopen(file, &status))
        return fail(file, "it was closed, and is no longer at that path");
    if (file->is_regular && status.st_nlink == 0 && !names_a_descriptor(file->path))
        return fail(file, "it was deleted");
    /* An empty file is left in place: it tells `mempool check` that a process went unrecorded. */
    return trace_file_has_room(file, size) || fail(file, "its file system is nearly full");
}

bool trace_file_write(struct trace_file *file, uint64_t at, const void *bytes, size_t size)
{
    while (size > 0) {
        if (!can_write(file, size))
            return false;
        ssize_t written = at == FILE_END ? write(file->fd, bytes, size)
                                         : pwrite(file->fd, bytes, size, (off_t)at);
        if (written >= 0) {
            bytes += written;
            at += at == FILE_END ? 0 : written;
            size -= written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = file->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR && (errno != EBADF || file->has_own_table)) {
            return fail(file, NULL);
        }
    }
    return true;
}

void trace_file_close(struct trace_file *file)
{
    struct stat status;
    file->shared_fd = 0;
    if (still_open(file, file->fd, &status))
        close(file->fd);
    file->fd = -1;
}

void trace_file_atfork_child(struct trace_file *file)
{
    struct stat status;
    if (file->shared_fd && still_open(file, file->shared_fd, &status))
        close(file->shared_fd);
}
