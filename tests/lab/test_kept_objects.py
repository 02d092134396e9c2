import subprocess
from dataclasses import replace

import pytest

from klab.core.cache import Cache
from klab.kernel.configure import SERVER_CONFIG
from klab.kernel.objects import kept_objects


def test_a_generated_key_is_gone_even_after_a_failure_and_make_sees_no_change(kbuild, tmp_path):
    with (
        pytest.raises(RuntimeError),
        kept_objects(replace(kbuild, cache=Cache(tmp_path)), SERVER_CONFIG) as kept,
    ):
        key = kept.generated_key
        key.parent.mkdir(parents=True)
        request = ["openssl", "req", "-new", "-nodes", "-x509", "-subj", "/CN=test"]
        subprocess.run([*request, "-keyout", key, "-out", key], check=True)
        certificate = subprocess.check_output(["openssl", "x509", "-in", key], text=True)
        assert "PRIVATE KEY" in key.read_text()
        date = key.stat().st_mtime_ns
        raise RuntimeError
    assert (key.read_text(), key.stat().st_mtime_ns) == (certificate, date)
