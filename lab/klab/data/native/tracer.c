// A QEMU TCG plugin that counts what the kernel executes in each window, from an OPEN_WINDOW marker to a
// CLOSE_WINDOW. klab/machines/tracer.py writes its map and reads its output. With -icount one thread runs all vCPUs
// in turn, so nothing is locked.
#include <string.h>

#include "caches.h"
#include "edges.h"
#include "marker.h"
#include "plugin-api.h"
#include "predictor.h"
#include "tasks.h"

int qemu_plugin_version = QEMU_PLUGIN_VERSION;

enum { MOST_VCPUS = 64 };

static struct cpu {
    struct block *previous;
    struct block *branch_origin;  // the branch whose real target is still to come, after any thunks
    struct task *task;
    struct counts unbooked;  // counts that book() has yet to add to the current task and call path
    l1_set icache[MOST_SETS], dcache[L1_SETS];
    tlb tlb;
    struct predictor predictor;
} cpus[MOST_VCPUS];

static qemu_plugin_id_t plugin;
static bool with_edges, with_stacks, with_data_cache, with_load_generator, with_user_code;
static bool tracing, slide_known, window_open;
static struct counts window[SIDES];
static unsigned closed_windows, icache_sets = L1_SETS;
static struct block *blocks;
static FILE *output;

static bool is_recorded(const struct cpu *cpu) {
    return window_open && (with_load_generator || cpu->task->side == WORKLOAD);
}

// To check the model on ordinary programs, their code can count as if it were the kernel's.
static bool is_counted(const struct block *block) { return in_kernel(block) || with_user_code; }

static void book(struct cpu *cpu) {
    add_counts(&window[cpu->task->side], &cpu->unbooked);
    if (cpu->task->stack.running && is_recorded(cpu)) add_counts(&cpu->task->stack.running->counts, &cpu->unbooked);
    cpu->unbooked = (struct counts){0};
}

static bool mispredicts(struct predictor *predictor, const struct block *from, const struct block *to) {
    uint64_t branch = from->last - slide;
    if (is_call(from)) expect_return(predictor, from->end);
    if (from->flow == CONDITIONAL) return mispredicts_direction(predictor, branch, to->first != from->end);
    if (from->flow == RETURN) return mispredicts_return(predictor, branch, to->first);
    return is_indirect(from) && mispredicts_target(predictor, branch, to->first);
}

static void follow_branch(struct cpu *cpu, struct block *from, struct block *to) {
    cpu->unbooked.mispredictions += mispredicts(&cpu->predictor, from, to);
    if (from->end == to->first) return;
    cpu->unbooked.taken_branches++;
    if (!is_thunk(from)) {
        cpu->branch_origin = from;
        cpu->unbooked.indirect_branches += is_indirect(from) || to->role == INDIRECT_THUNK;
    }
    if (is_thunk(to) || !cpu->branch_origin) return;
    if (with_edges && is_recorded(cpu)) record_edge(cpu->branch_origin, to->first);
    cpu->branch_origin = NULL;
}

static void run_kernel_block(struct cpu *cpu, struct block *from, struct block *to) {
    struct counts *counts = &cpu->unbooked;
    if (to->role == UNRESOLVED) resolve(to);
    if (to->role == TASK_START && from->flow == RETURN) *cpu->task = (struct task){.newborn = true};
    if (from->flow == SYSCALL) *side_at(from->end) = cpu->task->side;
    bool entered = in_kernel(to) > in_kernel(from) || (to->role == INTERRUPT_ENTRY && from->role != INTERRUPT_ENTRY);
    if (entered) cpu->branch_origin = NULL;
    else if (from->flow >= CONDITIONAL) follow_branch(cpu, from, to);
    if (with_stacks) {
        struct path *path = follow_stack(&cpu->task->stack, from, to);
        if (path != cpu->task->stack.running) book(cpu);
        cpu->task->stack.running = path;
    }
    if (with_edges) to->count += is_recorded(cpu);
    if (with_data_cache && to->page_table_switches) drop_user_pages(cpu->tlb);
    counts->kernel_entries += entered;
    counts->kernel_instructions += to->instructions;
    counts->icache_misses += l1_misses(cpu->icache, icache_sets, to->first, to->end - 1);
    counts->locked_operations += to->locked_operations;
    counts->timestamp_reads += to->timestamp_reads;
    counts->page_table_switches += to->page_table_switches;
    counts->string_operations += to->flow == REPEATS;
}

static void run_user_block(struct cpu *cpu, struct block *to) {
    if (cpu->task->newborn) {
        cpu->task->newborn = false;
        cpu->task->side = *side_at(to->first);
    }
    cpu->unbooked.user_instructions += to->instructions;
    l1_misses(cpu->icache, icache_sets, to->first, to->end - 1);
}

static void on_block(unsigned vcpu, void *data) {
    struct cpu *cpu = &cpus[vcpu];
    struct block *from = cpu->previous, *to = cpu->previous = data;
    if (!from) return;
    if (from->flow == REPEATS && to->first == from->last) {  // one more step of a rep instruction
        if (is_counted(to)) cpu->unbooked.string_bytes += to->element_bytes;
        return;
    }
    if (!slide_known) {
        if (from->flow != SYSCALL) return;
        slide = to->first - linked_syscall_entry;
        slide_known = true;
    }
    if (is_counted(to)) run_kernel_block(cpu, from, to);
    else run_user_block(cpu, to);
}

static void on_stack_load(unsigned vcpu, qemu_plugin_meminfo_t access, uint64_t address, void *block) {
    if (((struct block *)block)->role != TASK_SWITCH) return;
    book(&cpus[vcpu]);
    cpus[vcpu].task = task_at(address);
}

static void on_memory(unsigned vcpu, qemu_plugin_meminfo_t access, uint64_t address, void *block) {
    struct cpu *cpu = &cpus[vcpu];
    cpu->unbooked.dcache_misses += l1_misses(cpu->dcache, L1_SETS, address, address) & is_counted(block);
    cpu->unbooked.tlb_misses += tlb_misses(cpu->tlb, address) & is_counted(block);
}

static void write_window(void) {
    fputs(closed_windows++ ? ",\n[" : "\n[", output);
    write_counts(output, &window[WORKLOAD]);
    fputc(',', output);
    write_counts(output, &window[LOAD_GENERATOR]);
    fputc(']', output);
}

static void register_callbacks(void);

static void on_reset(RESET_PARAMETERS) {
    tracing = true;
    register_callbacks();
}

static void on_marker(unsigned vcpu, void *data) {
    enum marker message = (uintptr_t)data;
    if (!tracing) {
        // A plugin reset flushes all translated code, so QEMU translates it again with the tracing callbacks.
        if (message == START_TRACING) qemu_plugin_reset(plugin, on_reset NO_DATA);
        return;
    }
    for (struct cpu *cpu = cpus; cpu < cpus + MOST_VCPUS; cpu++)
        if (cpu->previous) book(cpu);
    if (message == I_GENERATE_LOAD) cpus[vcpu].task->side = LOAD_GENERATOR;
    if (message == OPEN_WINDOW) memset(window, 0, sizeof window);
    if (message == CLOSE_WINDOW && window_open) write_window();
    if (message == CLOSE_WINDOW || message == OPEN_WINDOW) window_open = message == OPEN_WINDOW;
}

static void add_to_block(struct block *block, struct qemu_plugin_insn *handle, const uint8_t *code) {
    struct instruction instruction = decode(code);
    block->last = qemu_plugin_insn_vaddr(handle);
    block->end = block->last + qemu_plugin_insn_size(handle);
    block->flow = instruction.flow;
    block->element_bytes = instruction.element_bytes;
    block->instructions++;
    block->locked_operations += instruction.locked;
    block->timestamp_reads += instruction.reads_timestamp;
    block->page_table_switches += instruction.writes_cr3;
    if (instruction.loads_stack_through_rsi)
        qemu_plugin_register_vcpu_mem_cb(handle, on_stack_load, QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW, block);
    else if (with_data_cache)
        qemu_plugin_register_vcpu_mem_cb(handle, on_memory, QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW, block);
}

static struct block *new_block(struct qemu_plugin_insn *first) {
    struct block *block = calloc(1, sizeof *block);
    block->first = qemu_plugin_insn_vaddr(first);
    block->next = blocks;
    return blocks = block;
}

// QEMU stops decoding an instruction when its next field lies across a page boundary, and starts the next
// block with it. QEMU 7.2 still lists the part that it has read as the last instruction of this block.
static bool may_be_abandoned(struct qemu_plugin_insn *handle) {
    uint64_t start = qemu_plugin_insn_vaddr(handle);
    uint64_t end_of_next_field = start + qemu_plugin_insn_size(handle) + LONGEST_FIELD - 1;
    return start >> PAGE_SHIFT != end_of_next_field >> PAGE_SHIFT;
}

static void on_translation(ID_FIRST struct qemu_plugin_tb *tb DATA_LAST) {
    static const uint8_t marker[] = {MARKER_PREFIX};
    size_t count = qemu_plugin_tb_n_insns(tb);
    struct block *block = NULL;
    for (size_t i = 0; i < count; i++) {
        struct qemu_plugin_insn *handle = qemu_plugin_tb_get_insn(tb, i);
        if (tracing && i == 0) {
            block = new_block(handle);
            qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, QEMU_PLUGIN_CB_NO_REGS, block);
        } else if (tracing && i == count - 1 && may_be_abandoned(handle)) {
            // As a block of its own, the instruction is counted only if it runs.
            block = new_block(handle);
            block->is_split_off = true;
            qemu_plugin_register_vcpu_insn_exec_cb(handle, on_block, QEMU_PLUGIN_CB_NO_REGS, block);
        }
        uint8_t code[LONGEST_INSTRUCTION + 3] = {0};
        size_t size = qemu_plugin_insn_size(handle);
        copy_instruction(handle, code, size < LONGEST_INSTRUCTION ? size : LONGEST_INSTRUCTION);
        if (!memcmp(code, marker, sizeof marker))
            qemu_plugin_register_vcpu_insn_exec_cb(handle, on_marker, QEMU_PLUGIN_CB_NO_REGS,
                                                   (void *)(uintptr_t)code[sizeof marker]);
        if (block) add_to_block(block, handle, code);
    }
}

static void on_qemu_exit(ID_FIRST void *unused) {
    fprintf(output, "],\"kaslr_slide\":%" PRId64 ",", (int64_t)slide);
    write_edges(output, blocks);
    fputc(',', output);
    write_stacks(output);
    fputs("}\n", output);
    fclose(output);
}

static void register_callbacks(void) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation NO_DATA);
    qemu_plugin_register_atexit_cb(plugin, on_qemu_exit, NULL);
}

// Reads "map" and writes "trace.json", both in QEMU's working directory.
int qemu_plugin_install(qemu_plugin_id_t id, const qemu_info_t *info, int argc, char **argv) {
    for (int i = 0; i < argc; i++) {
        with_edges |= !strcmp(argv[i], "edges=on");
        with_stacks |= !strcmp(argv[i], "stacks=on");
        with_data_cache |= !strcmp(argv[i], "data-cache=on");
        with_load_generator |= !strcmp(argv[i], "load-generator=on");
        with_user_code |= !strcmp(argv[i], "user-code=on");
        if (sscanf(argv[i], "icache-kib=%u", &icache_sets)) icache_sets = (icache_sets << 10 >> LINE_SHIFT) / L1_WAYS;
    }
    if (!read_map("map") || !(output = fopen("trace.json", "w"))) {
        fputs("the tracer cannot read map or write trace.json\n", stderr);
        return 1;
    }
    fputs("{\"windows\":[", output);
    for (unsigned vcpu = 0; vcpu < MOST_VCPUS; vcpu++) cpus[vcpu].task = task_at(vcpu);
    plugin = id;
    register_callbacks();
    return 0;
}
