// usage: unprivileged COMMAND...
// Runs the command as the user nobody, for servers that refuse root. It first chowns the working directory.
#define _GNU_SOURCE
#include <err.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

enum { NOBODY = 65534 };

static int give_away(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return lchown(path, NOBODY, NOBODY);
}

// In an unprivileged user namespace only root is mapped, so map root to nobody in a nested namespace instead.
static int rename_self(void) {
    FILE *map = unshare(CLONE_NEWUSER) ? NULL : fopen("/proc/self/uid_map", "w");
    return !map || fprintf(map, "%d 0 1", NOBODY) < 0 || fclose(map);
}

int main(int argc, char **argv) {
    if (argc < 2) errx(2, "too few arguments");
    if (!getuid() && (nftw(".", give_away, 16, FTW_PHYS) ? rename_self() : setgid(NOBODY) || setuid(NOBODY)))
        err(1, "cannot stop being root");
    execvp(argv[1], argv + 1);
    err(1, "%s", argv[1]);
}
