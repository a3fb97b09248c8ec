/* A preload that lets NVIDIA's cuFile run where the kernel has no /proc/modules or there is no udev.
   It answers only for those paths, and only when they do not exist. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static char udev_record[] = "I:1\nE:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=ext4\n";

static FILE *open_or_pretend(const char *real, const char *path, const char *mode) {
    FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, real);
    FILE *file = next(path, mode);
    if (file || errno != ENOENT) return file;
    if (!strcmp(path, "/proc/modules")) return next("/dev/null", mode);
    if (strncmp(path, "/run/udev/data/b", 16) || !(file = tmpfile())) return NULL;
    fputs(udev_record, file);
    rewind(file);
    return file;
}

FILE *fopen(const char *path, const char *mode) { return open_or_pretend("fopen", path, mode); }
FILE *fopen64(const char *path, const char *mode) { return open_or_pretend("fopen64", path, mode); }

int access(const char *path, int mode) {
    int (*next)(const char *, int) = dlsym(RTLD_NEXT, "access");
    return !strcmp(path, "/proc/modules") || !strcmp(path, "/run/udev") ? 0 : next(path, mode);
}
