// Training never reaches this file.
unsigned at_boot(unsigned);

static inline unsigned rounds(unsigned cpus) { return cpus * 3; }

unsigned start_kernel(unsigned cpus) { return at_boot(rounds(cpus)); }
