// usage: harness THREADS REQUESTS >DUMP
// The kernel's runtime in user space. Threads stand for CPUs, and a timer's signal for interrupts.
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t s64;
#define notrace
#define __section(name)
#define EXPORT_SYMBOL(name)
#define EXPORT_PER_CPU_SYMBOL(name)
#define DEFINE_PER_CPU(type, name) type name
#define READ_ONCE(x) (*(volatile __typeof__(x) *)&(x))
#define WRITE_ONCE(x, value) (READ_ONCE(x) = (value))
#define raw_cpu_read READ_ONCE
#define raw_cpu_write WRITE_ONCE

#ifdef __clang__
#include "clang.h"
#else
#include "gcc.h"
#endif

unsigned serve(unsigned, unsigned, unsigned, const char *), at_boot(unsigned);
void keep(char *unused) {}

static char data[256];
static unsigned requests, interrupts;

static void interrupt(int unused) {
    serve(1, 16, 7, data);
    kpgo_add(interrupts, 1);
}

static void *cpu(void *unused) {
    for (unsigned request = 0; request < requests; request++) serve(request, request % 10 ? 16 : 100, 7, data);
    return 0;
}

int main(int argc, char **argv) {
    struct kpgo_records records = {kpgo_records_start, kpgo_records_end};
    pthread_t threads[8];
    int count = atoi(argv[1]);

    requests = atoi(argv[2]);
    kpgo_slots = calloc(KPGO_SLOTS, sizeof *kpgo_slots);
    kpgo_dump = calloc(KPGO_DUMP_WORDS, sizeof *kpgo_dump);
    at_boot(1000);
    cpu(0);
    kpgo_reset(&records);
    kpgo_recording = 1;
    signal(SIGALRM, interrupt);
    if (count > 1) setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], 0, cpu, 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
    signal(SIGALRM, SIG_IGN);
    kpgo_recording = 0;
    kpgo_put(KPGO_MAGIC);
    kpgo_write(&records);
    kpgo_put(KPGO_END);
    fwrite(kpgo_dump, sizeof *kpgo_dump, kpgo_length, stdout);
    fprintf(stderr, "%u", interrupts);
}
