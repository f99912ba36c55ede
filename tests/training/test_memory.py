import sys

import pytest

from tests.helpers import python


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_training_again_and_again_holds_no_more_memory(tmp_path):
    code = """
import sys, keras_resnet
from tests.helpers import tinted_arrays
for number in range(5):
    keras_resnet.train(tinted_arrays(12, side=32), "resnet18", steps=1, out=f"{sys.argv[1]}/{number}")
    print(open("/proc/self/statm").read().split()[1])
"""
    megabytes = [int(pages) * 4096 / 1e6 for pages in python(code, tmp_path).split()]
    print(megabytes)
    assert megabytes[-1] - megabytes[1] < 120  # One copy of the weights in each run would be 135.
