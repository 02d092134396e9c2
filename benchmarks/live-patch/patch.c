// A live patch for a function that runs for every write. It refuses the writes of processes named "mute".
#include <linux/livepatch.h>
#include <linux/module.h>
#include <linux/tcp.h>
#include <net/sock.h>
#include <net/tcp.h>

static unsigned long calls;
module_param(calls, ulong, 0444);

static int patched_tcp_sendmsg(struct sock *socket, struct msghdr *message, size_t size) {
    int sent;

    calls++;
    if (!strcmp(current->comm, "mute")) return -EPERM;
    lock_sock(socket);
    sent = tcp_sendmsg_locked(socket, message, size);
    release_sock(socket);
    return sent;
}

static struct klp_func functions[] = {{.old_name = "tcp_sendmsg", .new_func = patched_tcp_sendmsg}, {}};
static struct klp_object objects[] = {{.funcs = functions}, {}};
static struct klp_patch patch = {.mod = THIS_MODULE, .objs = objects};

static int __init apply(void) { return klp_enable_patch(&patch); }
module_init(apply);

MODULE_DESCRIPTION("A live patch for tcp_sendmsg");
MODULE_INFO(livepatch, "Y");
MODULE_LICENSE("GPL");
