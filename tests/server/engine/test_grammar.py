import psutil
import pytest

from kubefit_core.units import MIB
from kubefit_server.engine import grammar


def test_grammars_are_sized_by_the_processs_resident_memory():
    grammar._resident_bytes()
    taken = b"x" * (16 * MIB)
    resident = psutil.Process().memory_info().rss
    assert grammar._resident_bytes() == pytest.approx(resident, abs=len(taken) // 4)
