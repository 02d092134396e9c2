// usage: attach OBJECT
// Attaches each BPF program of the object, and leaves a process behind that keeps them attached.
#include <bpf/libbpf.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct bpf_object *object = bpf_object__open(argv[1]);
    struct bpf_program *program;

    if (!object || bpf_object__load(object)) return 1;
    bpf_object__for_each_program(program, object)
        if (!bpf_program__attach(program)) return 1;
    return daemon(0, 0) || pause();
}
