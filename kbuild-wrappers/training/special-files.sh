# kpgo-cc's part for the files of an instrumented kernel that get no counters.
case /$source in
# Every kernel has this file, so the runtime gets Kbuild's flags, exports and objtool without a patch.
*/kernel/exec_domain.c) note_change && exec $compiler "$@" -include "$wrappers/training/runtime.c" ;;
*.mod.c) note_change && exec $compiler "$@" -include "$wrappers/training/module.h" ;;
# These are linked last and hold no code. Their copy of Clang's profile version symbol would clash.
*/module-common.c | */version-timestamp.c | *.vmlinux.export.c) ;;
# These run before the kernel is mapped, on other page tables, or without per-CPU data.
*/arch/x86/boot/* | */arch/x86/coco/* | */arch/x86/platform/* | */arch/x86/power/* | */arch/x86/xen/*) ;;
*/arch/x86/kernel/head64.c | */arch/x86/kernel/machine_kexec* | */arch/x86/kernel/sev*) ;;
*/arch/x86/kernel/paravirt.c | */arch/x86/kernel/cpu/common.c | */arch/x86/mm/mem_encrypt* | */arch/x86/lib/cmdline.c) ;;
# Kbuild keeps gcov out of these too.
*/curve25519-x86_64.c | */lib/test_bitmap.c) ;;
# KPGO_COUNTED lists the objects that a trace of the baseline reached.
*) [ "$KPGO_COUNTED" ] && ! grep -qxF -e "$(realpath -ms --relative-to=. "$output")" "$KPGO_COUNTED" || return 0 ;;
esac
exec $compiler "$@"
