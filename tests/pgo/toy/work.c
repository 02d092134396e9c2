// Stands for a kernel's file. Each call of serve() makes one indirect call, one copy and one division.
void keep(char *);

static unsigned often(unsigned x) { return x * 3 + 1; }
static unsigned seldom(unsigned x) { return x * 5 + 2; }
unsigned (*handlers[])(unsigned) = {often, seldom};

unsigned serve(unsigned request, unsigned size, unsigned divisor, const char *data) {
    char copy[256];
    __builtin_memcpy(copy, data, size);
    keep(copy);
    return handlers[request % 10 == 0](request) % divisor;
}

unsigned at_boot(unsigned rounds) {
    while (rounds--) keep(0);
    return rounds;
}
