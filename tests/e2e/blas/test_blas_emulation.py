"""The drop-in BLAS on a GPU whose f64 is slow. The fake driver shows the choice, and nothing of its speed."""

from support import wait_until
from support.blas import preloaded
from support.interpreter import Python


def test_a_large_product_goes_by_way_of_s8_with_no_setting(start_daemon, fake_gpus):
    daemon = start_daemon(gpus=fake_gpus("8.9:sms=128:mib=24000", arithmetic=False))
    daemon.await_ready()

    def has_gone_by_s8():
        return any("_via_s8" in launch["kernel"] for launch in daemon.gpus.events("launch"))

    with Python("import numpy as np\na, b = np.ones((2, 4096, 4096))", preloaded(daemon, 0)) as python:
        assert wait_until(lambda: python("len(a @ b)") and has_gone_by_s8(), "a product by way of s8")
