# Stands for Kbuild: the same targets, variables and shape of commands, for two C files.
VERSION = 6
PATCHLEVEL = 12
SUBLEVEL = 0

ifndef srctree
.PHONY: in-object-folder
$(MAKECMDGOALS): in-object-folder ; @:
in-object-folder:
	@$(MAKE) --no-print-directory -C $(O) -f $(CURDIR)/Makefile srctree=$(CURDIR) $(MAKECMDGOALS)
else
-include .config
suffix := $(filter-out 1,$(LLVM))
tool = $(if $(LLVM),llvm-$(1)$(suffix),$(1))
CC = $(if $(LLVM),clang$(suffix),gcc)
LD = $(if $(LLVM),ld.lld$(suffix),ld)
export srctree
export AR := $(call tool,ar)
export NM := $(call tool,nm)
export OBJCOPY := $(call tool,objcopy)
export READELF := $(call tool,readelf)
export KERNELVERSION := $(VERSION).$(PATCHLEVEL).$(SUBLEVEL)
release := $(KERNELVERSION)$(LOCALVERSION)
flags := -O2 -fno-pic -mcmodel=kernel -fno-stack-protector $(if $(CONFIG_LTO_CLANG_FULL),-flto) \
	$(if $(CONFIG_LTO_CLANG_THIN),-flto=thin) $(KCPPFLAGS) $(KCFLAGS)

.PHONY: all bzImage tinyconfig olddefconfig bindeb-pkg __modinst
all: bzImage

tinyconfig:
	@echo CONFIG_64BIT=y >.config

# As in Linux, gcov rules LTO out.
olddefconfig:
	@$(if $(CONFIG_GCOV_KERNEL),sed -i /CONFIG_LTO/d .config,$(if $(CONFIG_HAS_LTO_CLANG),,echo CONFIG_HAS_LTO_CLANG=y >>.config))
	@if grep -q ^CONFIG_LTO_CLANG_ .config; then echo CONFIG_LTO=y >>.config; fi

vpath %.c $(srctree)
compile = $(CC) $(flags) -DKBUILD_MODNAME=$(*F) -c -o $@ $<
%.o: %.c
	@echo "  CC      $@"; mkdir -p $(@D)
	@$(compile)
	@echo 'savedcmd_$@ := $(compile)' >$(@D)/.$(@F).cmd

vmlinux.o: init/main.o kernel/work.o
	@echo "  LD      $@"; $(AR) cDPrST vmlinux.a $^
	@$(LD) -r -o $@ --whole-archive vmlinux.a

vmlinux: vmlinux.o
	@$(LD) --script=$(srctree)/arch/x86/kernel/vmlinux.lds --unresolved-symbols=ignore-all -e0 -o $@ $<
	@nm -n $@ >System.map

# A boot header with the release, and then the counted code, which the fake machine runs in user space.
bzImage: vmlinux
	@mkdir -p arch/x86/boot
	@perl -e 'print pack "x514 a4 x8 v x240 Z256", "HdrS", 256, "$(release)"' | cat - kernel/work.o vmlinux >arch/x86/boot/$@

bindeb-pkg: bzImage
	@rm -rf image headers
	@install -D arch/x86/boot/bzImage image/boot/vmlinuz-$(release)
	@install -D $(srctree)/Makefile headers/usr/src/linux-headers-$(release)/Makefile
	@$(MAKE) -f $(srctree)/Makefile __modinst INSTALL_MOD_PATH=image MODLIB=image/lib/modules/$(release)
	@for part in image headers; do \
		install -d -m 755 $$part/DEBIAN; \
		printf 'Package: linux-%s\nVersion: %s\nArchitecture: all\nMaintainer: -\nDescription: -\n' \
			$$part $(KDEB_PKGVERSION) >$$part/DEBIAN/control; \
		dpkg-deb --build $$part ../linux-$$part-$(release).deb; \
	done
endif
