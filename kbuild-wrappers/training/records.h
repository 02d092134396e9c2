// Where the compiler's records of vmlinux or of a module are. sections.lds defines both ends.
#pragma once

struct kpgo_records {
    const void *start, *end;
};

extern const char kpgo_records_start[], kpgo_records_end[];

// A module hands them over as a parameter, under a name that nobody can set.
#define KPGO_PARAMETER "kpgo=records"
