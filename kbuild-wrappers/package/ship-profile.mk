# Every make of a packaging target reads this, through MAKEFILES. It puts the profile beside the modules,
# which is the one folder that every format packs whole.
ifneq ($(and $(INSTALL_MOD_PATH),$(if $(KBUILD_EXTMOD),,yes)),)
.PHONY: kpgo-ship-profile
__modinst: kpgo-ship-profile
kpgo-ship-profile:
	install -D -m 644 -t $(MODLIB)/kpgo $(KPGO_SHIPPED)/*
# DKMS reads the compiler from .config, which the headers rpm would otherwise lack.
ifdef KPGO_HEADERS
	$(if $(CONFIG_MODULES),install -D -m 644 -t $(INSTALL_MOD_PATH)/$(KPGO_HEADERS)/$(KERNELRELEASE) .config)
endif
# The validated modules stand in for new ones, since the key that signed them may be gone.
ifneq ($(value KPGO_MODULES),)
kpgo_take = rm $(dst)/$*.ko && cp "$$KPGO_MODULES/$*.ko$(suffix-y)" $@
override cmd_strip = :
override cmd_sign = $(if $(suffix-y),:,$(kpgo_take))
override cmd_gzip = $(kpgo_take)
override cmd_xz = $(kpgo_take)
override cmd_zstd = $(kpgo_take)
endif
endif
