// Where the compiler's records of vmlinux or of a module are. sections.lds defines both ends.
#pragma once

struct kpgo_records {
    const void *start, *end;
};

extern const char kpgo_records_start[], kpgo_records_end[];

// A module passes its bounds to the runtime in a module parameter. The "=" in the name keeps users from setting it.
#define KPGO_PARAMETER "kpgo=records"
