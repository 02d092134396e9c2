# Out-of-tree modules use the Clang that built this kernel, and no profile. DKMS asks for plain clang and ld.lld.
MAKEOVERRIDES := $(filter-out CC=clang LD=ld.lld LLVM=1,$(MAKEOVERRIDES))
ifeq ($(filter-out 1,$(LLVM)),)
override LLVM := -$(kpgo_clang_release)
export LLVM
CC = clang$(LLVM)
LD = ld.lld$(LLVM)
AR = llvm-ar$(LLVM)
NM = llvm-nm$(LLVM)
OBJCOPY = llvm-objcopy$(LLVM)
OBJDUMP = llvm-objdump$(LLVM)
READELF = llvm-readelf$(LLVM)
STRIP = llvm-strip$(LLVM)
ifeq ($(CC),clang)
override CC = clang$(LLVM)
endif
ifeq ($(LD),ld.lld)
override LD = ld.lld$(LLVM)
endif
endif

