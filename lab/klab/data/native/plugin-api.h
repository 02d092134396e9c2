// The part of QEMU's TCG plugin interface that the tracer calls. Debian 12 ships no header for it.
// PLUGIN_API is the interface version of the installed QEMU, and is left undefined where it has a header.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef PLUGIN_API
#define QEMU_PLUGIN_VERSION PLUGIN_API
#else
#include <qemu-plugin.h>
#endif

// Version 7 took the plugin's id out of callbacks, and gave each a pointer of the plugin's choice.
#if QEMU_PLUGIN_VERSION >= 7
#define ID_FIRST
#define DATA_LAST , void *unused
#define RESET_PARAMETERS void *unused
#define NO_DATA , NULL
#else
#define ID_FIRST qemu_plugin_id_t id,
#define DATA_LAST
#define RESET_PARAMETERS qemu_plugin_id_t id
#define NO_DATA
#endif

#ifdef PLUGIN_API
typedef uint64_t qemu_plugin_id_t;
typedef uint32_t qemu_plugin_meminfo_t;
typedef struct qemu_info_t qemu_info_t;
struct qemu_plugin_tb;
struct qemu_plugin_insn;
enum { QEMU_PLUGIN_CB_NO_REGS = 0, QEMU_PLUGIN_MEM_RW = 3 };

typedef void (*exec_callback)(unsigned vcpu, void *data);
typedef void (*memory_callback)(unsigned vcpu, qemu_plugin_meminfo_t, uint64_t address, void *data);

void qemu_plugin_reset(qemu_plugin_id_t, void (*)(RESET_PARAMETERS) DATA_LAST);
void qemu_plugin_register_atexit_cb(qemu_plugin_id_t, void (*)(ID_FIRST void *), void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(qemu_plugin_id_t,
                                           void (*)(ID_FIRST struct qemu_plugin_tb *DATA_LAST) DATA_LAST);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, exec_callback, unsigned flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *, exec_callback, unsigned flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *, memory_callback, unsigned flags, unsigned rw,
                                      void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t index);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *);
#if PLUGIN_API >= 3
size_t qemu_plugin_insn_data(const struct qemu_plugin_insn *, void *bytes, size_t size);
#else
const void *qemu_plugin_insn_data(const struct qemu_plugin_insn *);
#endif
#endif

#if QEMU_PLUGIN_VERSION >= 3
#define copy_instruction qemu_plugin_insn_data
#else
#define copy_instruction(insn, bytes, size) memcpy(bytes, qemu_plugin_insn_data(insn), size)
#endif
