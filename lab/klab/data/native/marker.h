// The guest talks to the tracer through an eight-byte nop, whose last byte is the message.
#pragma once

#define MARKER_PREFIX 0x0f, 0x1f, 0x84, 0x00, 0x6b, 0x6c, 0x62

enum marker {
    CLOSE_WINDOW,
    OPEN_WINDOW,
    START_TRACING,     // until then the guest runs at the emulator's full speed
    I_GENERATE_LOAD,   // marks this task and its future children as the load generator
};

#define MARKER_TEXT(...) #__VA_ARGS__
#define MARKER_BYTES(...) ".byte " MARKER_TEXT(__VA_ARGS__)
#define mark(message) __asm__ volatile(MARKER_BYTES(MARKER_PREFIX) ", %c0" : : "i"(message) : "memory")
