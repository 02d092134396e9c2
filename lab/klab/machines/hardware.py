"""A guest's CPUs, memory and devices, and the kernel options that they need."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from klab.kernel.config import KernelConfig

DEFAULT_TIMEOUT_SECONDS = 600
MOST_VCPUS = 64

_BUS = {"PCI": "", "VIRTIO_MENU": "", "VIRTIO_PCI": "virtio_pci"}
_DISK = {"BLOCK": "", "BLK_DEV": "", "VIRTIO_BLK": "virtio_blk", "EXT4_FS": "ext4"}
_NET = {"NETDEVICES": "", "NET_CORE": "", "VIRTIO_NET": "virtio_net"}


@dataclass(frozen=True)
class Hardware:
    vcpus: Annotated[int, msgspec.Meta(ge=1, le=MOST_VCPUS)] = 1
    memory_mib: int = 1024
    disk: bool = False  # the working directory is ext4 on a virtio disk
    net: bool = False  # the load comes from the host, over virtio-net

    @property
    def has_devices(self) -> bool:
        return self.disk or self.net

    def options(self) -> dict[str, str]:
        """The config options that this hardware needs, each with its module's name or ""."""
        return {
            **({"SMP": ""} if self.vcpus > 1 else {}),
            **(_BUS if self.has_devices else {}),
            **(_DISK if self.disk else {}),
            **(_NET if self.net else {}),
        }

    def suits(self, config: KernelConfig) -> bool:
        return all(map(config.enabled, self.options()))

    def describe(self) -> str:
        parts = [f"{self.vcpus} vCPUs" if self.vcpus > 1 else "1 vCPU", f"{self.memory_mib} MiB"]
        parts += ["ext4 on a virtio disk"] if self.disk else []
        parts += ["load over virtio-net"] if self.net else []
        return ", ".join(parts)
