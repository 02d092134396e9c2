// What a security tool attaches: each program counts its calls, and two deny a chosen process.
#include <linux/bpf.h>
#include <linux/errno.h>
#include <bpf/bpf_helpers.h>

char licence[] SEC("license") = "GPL";
__u64 kprobe_write, kprobe_lookup_fast, fentry_file_permission, fmod_ret_sendmsg, lsm_permission;

static int is_named(const char *name) {
    char own[16];
    bpf_get_current_comm(own, sizeof own);
    return own[0] == name[0] && own[1] == name[1] && own[2] == name[2] && own[3] == name[3];
}

SEC("kprobe/__x64_sys_write") int on_write(void *context) { return kprobe_write++, 0; }
SEC("kprobe/lookup_fast") int on_lookup(void *context) { return kprobe_lookup_fast++, 0; }
SEC("fentry/security_file_permission") int on_file(void *context) { return fentry_file_permission++, 0; }

SEC("fmod_ret/security_socket_sendmsg") int deny_send(void *context) {
    fmod_ret_sendmsg++;
    return is_named("mute") ? -EPERM : 0;
}

SEC("lsm/file_permission") int deny_file(void *context) {
    lsm_permission++;
    return is_named("deaf") ? -EACCES : 0;
}
