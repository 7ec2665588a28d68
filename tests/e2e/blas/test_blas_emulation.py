"""The drop-in BLAS by way of s8. The fake driver shows the choice, and nothing of its speed."""

from support import wait_until
from support.blas import counts, preloaded
from support.interpreter import Python
from support.raw import device_status

SIDE = 6144
COMPLEX = f"import numpy as np\na, b = np.zeros((2, {SIDE}, {SIDE}), complex)"


def test_slow_f64_goes_by_way_of_s8_with_no_setting(start_daemon, fake_gpus):
    daemon = start_daemon(gpus=fake_gpus("8.9:sms=128:mib=24000", arithmetic=False))
    daemon.await_ready()

    def has_gone_by_s8():
        return any("_via_s8" in launch["kernel"] for launch in daemon.gpus.events("launch"))

    with Python("import numpy as np\na, b = np.ones((2, 4096, 4096))", preloaded(daemon, 0)) as python:
        assert wait_until(lambda: python("len(a @ b)") and has_gone_by_s8(), "a product by way of s8")


def multiply_on_hopper(daemon):
    with Python(COMPLEX, preloaded(daemon, 0)) as python:
        python("len(a @ b)")
    assert counts(python.stderr) == [(1, 0)] and not daemon.gpus.violations()
    return daemon.gpus.events("launch")


def test_hopper_takes_long_panels_that_spare_some_sms_and_go_up_once(start_daemon, fake_gpus):
    daemon = start_daemon(gpus=fake_gpus("9.0:mib=80000", arithmetic=False))
    launches = multiply_on_hopper(daemon)
    persistent = [launch["grid"][0] for launch in launches if launch["kernel"].startswith("sm90")]
    assert any("_via_s8" in launch["kernel"] for launch in launches)
    assert max(persistent) <= 128 and not any(launch["dependent"] for launch in launches)
    assert device_status(daemon)["uploaded_bytes"] == 2 * 16 * SIDE**2


def test_a_crowded_gpu_gets_the_product_in_native_f64(start_daemon, fake_gpus):
    daemon = start_daemon(gpus=fake_gpus("9.0:mib=80000:taken=79200", arithmetic=False))
    launches = multiply_on_hopper(daemon)
    assert "_via_s8" in daemon.log, "the long panels were the first choice"
    assert launches and not any("_via_s8" in launch["kernel"] for launch in launches)
