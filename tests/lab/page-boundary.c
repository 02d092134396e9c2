// Runs one instruction 1,000 times at each distance from the end of a page, with a window around each loop.
#include <stdio.h>

#include "marker.h"

// An iteration is four instructions. The jump after the closing marker ends the last counted block.
#define LOOP(name, instruction, bytes_before_boundary)                                     \
    for (int sample = 0; sample < 5; sample++) {                                           \
        __asm__ volatile(MARKER_BYTES(MARKER_PREFIX) ", %c0\n"                             \
                         "mov $1000, %%ecx; jmp 1f\n"                                      \
                         ".balign 4096; .skip 4095 - " #bytes_before_boundary "\n"         \
                         "1: nop; " instruction "\n"                                       \
                         "2: dec %%ecx; jnz 1b\n" MARKER_BYTES(MARKER_PREFIX) ", %c1\n"    \
                         "jmp 3f; 3:"                                                      \
                         :                                                                 \
                         : "i"(OPEN_WINDOW), "i"(CLOSE_WINDOW)                             \
                         : "rax", "rcx", "cc");                                            \
        puts(name "-" #bytes_before_boundary " 1");                                        \
    }

#define AT_EACH_DISTANCE(name, code)                                                       \
    LOOP(name, code, 1) LOOP(name, code, 2) LOOP(name, code, 3) LOOP(name, code, 4)        \
    LOOP(name, code, 5) LOOP(name, code, 9) LOOP(name, code, 10) LOOP(name, code, 100)

int main(void) {
    AT_EACH_DISTANCE("jump", "%{disp32%} jmp 2f; int3")
    AT_EACH_DISTANCE("move", "movabs $0x1122334455667788, %%rax")
}
