# Live patching waits until no task is inside a function, and looks only at the function's own addresses. It would
# miss a task that sleeps in the part that splitting moved away, and let old and new code mix.
may_split=yes
[ ! -e include/config/LIVEPATCH ] || may_split=
