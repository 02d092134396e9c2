# The debug package that the kernel's own spec lacks. It is built in place, among the objects.
%define debug_package %{nil}
%define __spec_install_post %{nil}
%define _build_id_links none
%define debug_folder /usr/lib/debug/lib/modules/%{kernel_release}

Name: kernel-debuginfo
Version: %(echo %{kernel_release} | tr - _)
Release: %{revision}
Summary: Debug information for Linux %{kernel_release}
License: GPL-2.0-only
AutoReqProv: no
Provides: installonlypkg(kernel)

%description
vmlinux and the modules, with their symbols.

%install
install -D -m 644 vmlinux %{buildroot}%{debug_folder}/vmlinux
[ ! -f modules.order ] || sed -E 's/\.k?o$/.ko/' modules.order | while read -r module; do
	install -D -m 644 "$module" "%{buildroot}%{debug_folder}/kernel/$module.debug"
done

%files
%{debug_folder}
