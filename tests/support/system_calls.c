/* A preload that fails a call to the file system, or dies in it, and that can pose as a poorer file system. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

long countdown = -1; /* the call that brings it to 0 is the one */
int kills, no_tmpfile, no_links, no_locks, no_folder_sync;

static int fails(int refusal) {
    if (__atomic_sub_fetch(&countdown, 1, __ATOMIC_SEQ_CST) == 0) {
        if (kills) kill(getpid(), SIGKILL);
        refusal = EIO;
    }
    if (refusal) errno = refusal;
    return refusal;
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define WRAP(type, name, refusal, parameters, arguments) \
    type name parameters { return fails(refusal) ? (type)-1 : NEXT(name) arguments; }

static int is_folder(int descriptor) {
    struct stat64 facts;
    return NEXT(fstat64)(descriptor, &facts) == 0 && S_ISDIR(facts.st_mode);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return fails(no_tmpfile && (flags & O_TMPFILE) == O_TMPFILE ? EOPNOTSUPP : 0) ? -1 : NEXT(open64)(path, flags, mode);
}

DIR *opendir(const char *path) { return fails(0) ? NULL : NEXT(opendir)(path); }

WRAP(int, stat64, 0, (const char *path, struct stat64 *facts), (path, facts))
WRAP(int, lstat64, 0, (const char *path, struct stat64 *facts), (path, facts))
WRAP(int, fstat64, 0, (int file, struct stat64 *facts), (file, facts))
WRAP(int, access, 0, (const char *path, int mode), (path, mode))
WRAP(int, dup, 0, (int file), (file))
WRAP(int, mkdir, 0, (const char *path, mode_t mode), (path, mode))
WRAP(int, unlink, 0, (const char *path), (path))
WRAP(int, rename, 0, (const char *old, const char *new), (old, new))
WRAP(int, link, no_links ? EPERM : 0, (const char *old, const char *new), (old, new))
WRAP(int, linkat, no_links ? EPERM : 0, (int a, const char *b, int c, const char *d, int e), (a, b, c, d, e))
WRAP(int, flock, no_locks ? ENOLCK : 0, (int file, int operation), (file, operation))
WRAP(int, fchmod, 0, (int file, mode_t mode), (file, mode))
WRAP(int, fsync, no_folder_sync && is_folder(file) ? EINVAL : 0, (int file), (file))
WRAP(int, fallocate64, 0, (int file, int mode, off64_t offset, off64_t size), (file, mode, offset, size))
WRAP(ssize_t, getxattr, 0, (const char *path, const char *name, void *to, size_t size), (path, name, to, size))
WRAP(ssize_t, pread64, 0, (int file, void *to, size_t size, off64_t offset), (file, to, size, offset))
WRAP(ssize_t, pwrite64, 0, (int file, const void *from, size_t size, off64_t offset), (file, from, size, offset))
WRAP(ssize_t, preadv64v2, 0, (int a, const struct iovec *b, int c, off64_t d, int e), (a, b, c, d, e))
