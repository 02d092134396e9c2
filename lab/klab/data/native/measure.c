// usage: measure server|alone|microbenchmark COMMAND...
// Runs the command between the markers that open and close a window, the interval in which the tracer counts, and
// prints the elapsed nanoseconds on descriptor 3.
// A server's command is its load generator. A microbenchmark opens its own windows.
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "marker.h"

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int run(char **command) {
    int status;
    pid_t child = fork();
    if (!child) {
        close(3);
        execv(command[0], command);
    }
    if (child <= 0 || waitpid(child, &status, 0) != child) err(1, "%s", command[0]);
    return status != 0;
}

int main(int argc, char **argv) {
    if (argc < 3) errx(2, "too few arguments");
    mark(START_TRACING);
    // Sleep so that the warm-up's work ends. The tracer also needs to see a system call, to find the KASLR slide,
    // and a switch to this task, to identify it.
    usleep(100000);
    usleep(100000);
    if (!strcmp(argv[1], "microbenchmark")) return run(argv + 2);
    if (!strcmp(argv[1], "server")) mark(I_GENERATE_LOAD);
    long long started = nanoseconds();
    mark(OPEN_WINDOW);
    int failed = run(argv + 2);
    mark(CLOSE_WINDOW);
    dprintf(3, "%lld\n", nanoseconds() - started);
    return failed;
}
