// usage: protect-host WRITABLE... -- COMMAND...
// Runs a workload's script on a real system, where even root must not change the kernel or its devices.
// /sys, /dev and the kernel's part of /proc become read-only, but for the WRITABLE paths that exist.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <linux/capability.h>
#include <mntent.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CAP(name) (1ULL << CAP_##name)

// What servers need for their own files, users and processes. None allows a mount, a module or a device node.
static const uint64_t SERVER_CAPABILITIES =
    CAP(CHOWN) | CAP(DAC_OVERRIDE) | CAP(FOWNER) | CAP(FSETID) | CAP(KILL) | CAP(SETGID) | CAP(SETUID) |
    CAP(SETFCAP) | CAP(NET_BIND_SERVICE) | CAP(NET_RAW) | CAP(IPC_LOCK) | CAP(IPC_OWNER) | CAP(SYS_CHROOT) |
    CAP(SYS_NICE) | CAP(SYS_RESOURCE);

static bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
}

static bool is_listed(const char *path, char **list) {
    for (; *list; list++)
        if (!strcmp(path, *list)) return true;
    return false;
}

// Bind-mounts the path onto itself, because only a whole mount can be made read-only.
static void make_mount_point(const char *path) {
    struct stat status;
    if (lstat(path, &status) || S_ISLNK(status.st_mode)) return;
    if (mount(path, path, NULL, MS_BIND | MS_REC, NULL)) err(1, "cannot bind %s", path);
}

static void make_read_only(const char *path) {
    struct statvfs status;
    if (statvfs(path, &status)) {
        if (errno == ENOENT || errno == EACCES) return;  // the command cannot reach it either
        err(1, "cannot protect %s", path);
    }
    // A user namespace may not clear these flags, whose ST_ and MS_ values are the same.
    unsigned long kept = status.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    // EINVAL: another mount hides this one.
    if (mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL) && errno != EINVAL)
        err(1, "cannot protect %s", path);
}

static void protect_mounts(char **writable) {
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_PRIVATE | MS_REC, NULL))
        err(1, "cannot make a mount namespace");
    glob_t kernel_part;  // everything in /proc except the per-process folders
    if (glob("/proc/[!0-9]*", 0, NULL, &kernel_part)) errx(1, "cannot list /proc");
    for (char **path = kernel_part.gl_pathv; *path; path++) make_mount_point(*path);
    for (char **path = writable; *path; path++) make_mount_point(*path);

    FILE *mounts = setmntent("/proc/self/mounts", "r");
    if (!mounts) err(1, "cannot list the mounts");
    for (struct mntent *entry; (entry = getmntent(mounts));) {
        const char *path = entry->mnt_dir;
        bool below_proc = is_within(path, "/proc") && strcmp(path, "/proc");
        bool of_kernel = below_proc || is_within(path, "/sys") || is_within(path, "/dev");
        if (of_kernel && !is_listed(path, writable)) make_read_only(path);
    }
    endmntent(mounts);
}

// At exec, root regains whatever is in the bounding set or in the inheritable set.
static void keep_only(uint64_t capabilities) {
    for (int number = 0; prctl(PR_CAPBSET_READ, number) >= 0; number++)
        if (!(capabilities >> number & 1) && prctl(PR_CAPBSET_DROP, number)) err(1, "cannot drop a capability");
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct halves[2];
    if (syscall(SYS_capget, &header, halves)) err(1, "cannot read the capabilities");
    halves[0].inheritable = halves[1].inheritable = 0;
    if (syscall(SYS_capset, &header, halves)) err(1, "cannot drop the inheritable capabilities");
}

int main(int argc, char **argv) {
    char **writable = argv + 1, **command = writable;
    while (*command && strcmp(*command, "--")) command++;
    if (!*command || !command[1]) errx(2, "too few arguments");
    *command++ = NULL;

    protect_mounts(writable);
    bool has_own_network = is_listed("/proc/sys/net", writable);
    keep_only(SERVER_CAPABILITIES | (has_own_network ? CAP(NET_ADMIN) : 0));
    execvp(*command, command);
    err(1, "%s", *command);
}
