// /proc/kpgo, for root alone: write "start", then "stop", and read the counters of the time between.
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#ifdef __clang__
#include "clang.h"
#else
#include "gcc.h"
#endif

struct kpgo_binary {
    struct list_head list;
    struct kpgo_records records;
    const struct module *module;
};

static DEFINE_MUTEX(kpgo_lock);
static LIST_HEAD(kpgo_binaries);

static int kpgo_start(void) {
    struct kpgo_binary *binary;

    if (kpgo_recording) return -EBUSY;
    // Never freed, because a CPU may still be counting into the slots.
    if (!kpgo_slots) kpgo_slots = vmalloc(KPGO_SLOTS * sizeof(*kpgo_slots));
    if (!kpgo_dump) kpgo_dump = vmalloc(KPGO_DUMP_WORDS * sizeof(*kpgo_dump));
    if (!kpgo_slots || !kpgo_dump) return -ENOMEM;
    kpgo_length = 0;
    kpgo_clear((u64 *)kpgo_slots, KPGO_SLOTS * sizeof(*kpgo_slots) / sizeof(u64));
    list_for_each_entry(binary, &kpgo_binaries, list) kpgo_reset(&binary->records);
    __atomic_store_n(&kpgo_recording, 1, __ATOMIC_RELEASE);
    return 0;
}

static int kpgo_stop(void) {
    struct kpgo_binary *binary;

    if (!kpgo_recording) return -EINVAL;
    WRITE_ONCE(kpgo_recording, 0);
    kpgo_put(KPGO_MAGIC);
    list_for_each_entry(binary, &kpgo_binaries, list) kpgo_write(&binary->records);
    kpgo_put(KPGO_END);
    if (kpgo_length <= KPGO_DUMP_WORDS) return 0;
    kpgo_length = 0;
    return -EFBIG;
}

static ssize_t kpgo_command(struct file *file, const char __user *text, size_t size, loff_t *position) {
    char command[8] = "";
    int error = -EINVAL;

    if (copy_from_user(command, text, min(size, sizeof(command) - 1))) return -EFAULT;
    mutex_lock(&kpgo_lock);
    if (sysfs_streq(command, "start")) error = kpgo_start();
    if (sysfs_streq(command, "stop")) error = kpgo_stop();
    mutex_unlock(&kpgo_lock);
    return error ? error : (ssize_t)size;
}

static ssize_t kpgo_read(struct file *file, char __user *buffer, size_t size, loff_t *position) {
    ssize_t copied;

    mutex_lock(&kpgo_lock);
    copied = simple_read_from_buffer(buffer, size, position, kpgo_dump, kpgo_length * sizeof(*kpgo_dump));
    mutex_unlock(&kpgo_lock);
    return copied;
}

static int kpgo_register(const struct kpgo_records *records, const struct module *module) {
    struct kpgo_binary *binary = kmalloc(sizeof(*binary), GFP_KERNEL);

    if (!binary) return -ENOMEM;
    *binary = (struct kpgo_binary){.records = *records, .module = module};
    mutex_lock(&kpgo_lock);
    list_add_tail(&binary->list, &kpgo_binaries);
    mutex_unlock(&kpgo_lock);
    return 0;
}

#ifdef CONFIG_MODULES
static int kpgo_on_module(struct notifier_block *block, unsigned long state, void *data) {
    const struct module *module = data;
    struct kpgo_binary *binary, *next;
    unsigned i;

    for (i = 0; state == MODULE_STATE_COMING && i < module->num_kp; i++)
        if (!strcmp(module->kp[i].name, KPGO_PARAMETER)) return notifier_from_errno(kpgo_register(module->kp[i].arg, module));
    if (state != MODULE_STATE_GOING) return NOTIFY_DONE;
    mutex_lock(&kpgo_lock);
    list_for_each_entry_safe(binary, next, &kpgo_binaries, list) {
        if (binary->module != module) continue;
        list_del(&binary->list);
        kfree(binary);
    }
    mutex_unlock(&kpgo_lock);
    return NOTIFY_OK;
}
#endif

static int __init kpgo_init(void) {
    static const struct proc_ops operations = {
        .proc_read = kpgo_read, .proc_write = kpgo_command, .proc_lseek = default_llseek};
#ifdef CONFIG_MODULES
    static struct notifier_block notifier = {.notifier_call = kpgo_on_module};

    register_module_notifier(&notifier);
#endif
    if (!proc_create("kpgo", 0600, NULL, &operations)) return -ENOMEM;
    return kpgo_register(&(struct kpgo_records){kpgo_records_start, kpgo_records_end}, NULL);
}
core_initcall(kpgo_init);
