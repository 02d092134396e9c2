// Compiled into each module of an instrumented kernel.
#include <linux/module.h>

#include "records.h"

static struct kpgo_records kpgo_module_records = {kpgo_records_start, kpgo_records_end};
static const struct kernel_param_ops kpgo_no_operations;
static const struct kernel_param kpgo_parameter __used __section("__param") __aligned(8) = {
    .name = KPGO_PARAMETER, .mod = THIS_MODULE, .ops = &kpgo_no_operations, .level = -1, .arg = &kpgo_module_records};
