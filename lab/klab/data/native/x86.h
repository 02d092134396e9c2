// What the tracer needs to know of an x86-64 instruction.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum flow {
    FALLS_THROUGH,
    REPEATS,
    SYSCALL,
    INTERRUPT_RETURN,
    // Branches from here on.
    CONDITIONAL,
    JUMP,
    CALL,
    INDIRECT_JUMP,
    INDIRECT_CALL,
    RETURN,
};

enum { LONGEST_INSTRUCTION = 15, LONGEST_FIELD = 8 };  // in bytes; the field is a 64-bit immediate

struct instruction {
    enum flow flow;
    uint8_t element_bytes;  // what one step of a rep instruction moves
    bool locked, reads_timestamp, writes_cr3;
    bool loads_stack_through_rsi;  // as __switch_to_asm does from the next task
};

static bool is_prefix(uint8_t byte) {
    return byte == 0x2e || byte == 0x3e || (byte >= 0x64 && byte <= 0x67) || byte == 0xf0 || byte == 0xf2 ||
           byte == 0xf3 || (byte & 0xf0) == 0x40;
}

static enum flow flow_of(const uint8_t *opcode, bool repeated) {
    int operation = opcode[1] >> 3 & 7;
    switch (*opcode) {
    case 0x6c ... 0x6f: case 0xa4 ... 0xa7: case 0xaa ... 0xaf: return repeated ? REPEATS : FALLS_THROUGH;
    case 0x70 ... 0x7f: case 0xe0 ... 0xe3: return CONDITIONAL;
    case 0xe9: case 0xeb: return JUMP;
    case 0xe8: return CALL;
    case 0xc2: case 0xc3: return RETURN;
    case 0xcf: return INTERRUPT_RETURN;
    case 0xff: return operation == 2 ? INDIRECT_CALL : operation == 4 ? INDIRECT_JUMP : FALLS_THROUGH;
    case 0x0f: return opcode[1] == 0x05 ? SYSCALL : (opcode[1] & 0xf0) == 0x80 ? CONDITIONAL : FALLS_THROUGH;
    default: return FALLS_THROUGH;
    }
}

// The caller must pad the instruction with at least three zero bytes.
static struct instruction decode(const uint8_t *code) {
    bool repeated = false, locked = false, narrow = false;
    uint8_t rex = 0;
    for (; is_prefix(*code); code++) {
        repeated |= *code == 0xf2 || *code == 0xf3;
        locked |= *code == 0xf0;
        narrow |= *code == 0x66;
        if ((*code & 0xf0) == 0x40) rex = *code;
    }
    bool two_byte = *code == 0x0f, on_memory = code[1] < 0xc0;
    return (struct instruction){
        .flow = flow_of(code, repeated),
        .element_bytes = !(*code & 1) ? 1 : rex & 8 ? 8 : narrow ? 2 : 4,
        .locked = locked || ((*code & 0xfe) == 0x86 && on_memory),  // xchg locks without the prefix
        .reads_timestamp = two_byte && (code[1] == 0x31 || (code[1] == 0x01 && code[2] == 0xf9)),
        .writes_cr3 = two_byte && code[1] == 0x22 && (code[2] >> 3 & 7) == 3,
        .loads_stack_through_rsi = rex == 0x48 && *code == 0x8b && on_memory && (code[1] & 0x3f) == 0x26,
    };
}
