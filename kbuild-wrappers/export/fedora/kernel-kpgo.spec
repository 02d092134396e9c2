# A kernel built with a kpgo profile. Into a spec of your own, take Source2 and the lines that name kpgo.
%global debug_package %{nil}
%global __os_install_post %{nil}
%define kpgo %{_builddir}/linux-%{version}/.kpgo
%define kernel_release %{version}-%{release}.kpgo.%{_arch}
%define kpgo_make %{kpgo}/make %{?_smp_mflags} KERNELRELEASE=%{kernel_release}
%{!?fail_on: %global fail_on medium}

Name: kernel-kpgo
Version: {{ version }}
Release: 1%{?dist}
Summary: The Linux kernel, optimized with a profile
License: GPL-2.0-only
Source0: linux-%{version}.tar.xz
Source1: config
Source2: kpgo.tar.gz
ExclusiveArch: x86_64
BuildRequires: {{ compiler }} bc bison dwarves elfutils-libelf-devel flex kmod make openssl openssl-devel
BuildRequires: perl-interpreter perl(autodie) /usr/bin/kadvise
Provides: installonlypkg(kernel)
Provides: kernel-uname-r = %{kernel_release}

%description
The kernel and its modules, built with the profile in /lib/modules/%{kernel_release}/kpgo.

%package devel
Summary: Headers for building modules against %{kernel_release}
AutoReqProv: no
Requires: {{ compiler }} make
Provides: installonlypkg(kernel)

%description devel
Outside modules get no profile. If Clang built the kernel, build them with LLVM=1.

%prep
%setup -q -c -T -n linux-%{version}
tar -xf %{SOURCE0} --strip-components=1
test -x scripts/package/install-extmod-build # Linux 6.6 or later
mkdir %{kpgo} && tar -xf %{SOURCE2} --strip-components=1 -C %{kpgo}
(cd %{kpgo} && sha256sum --quiet --check SHA256SUMS)
cp %{SOURCE1} .config
%{kpgo}/configure
kadvise check .config --fail-on %{fail_on} --waivers %{kpgo}/waivers.toml

%build
%{kpgo_make} all

%install
modules=%{buildroot}/lib/modules/%{kernel_release}
headers=/usr/src/kernels/%{kernel_release}
%{kpgo_make} INSTALL_MOD_PATH=%{buildroot} INSTALL_MOD_STRIP=1 DEPMOD=true modules_install
install -D -m 644 arch/x86/boot/bzImage "$modules/vmlinuz"
install -m 644 .config "$modules/config"
install -m 644 System.map "$modules/System.map"
install -D -m 644 -t "$modules/kpgo" %{kpgo}/kernel.kpgo %{kpgo}/profile.json %{kpgo}/SHA256SUMS \
	%{kpgo}/kept-functions %{kpgo}/inlined-functions
%{kpgo_make} run-command KBUILD_RUN_COMMAND="scripts/package/install-extmod-build %{buildroot}$headers"
install -m 644 .config "%{buildroot}$headers/.config"
ln -fns "$headers" "$modules/build"

%posttrans
depmod %{kernel_release}
kernel-install add %{kernel_release} /lib/modules/%{kernel_release}/vmlinuz

%preun
kernel-install remove %{kernel_release}

%files
/lib/modules/%{kernel_release}
%exclude /lib/modules/%{kernel_release}/build

%files devel
/usr/src/kernels/%{kernel_release}
/lib/modules/%{kernel_release}/build
